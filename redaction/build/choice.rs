//! Chooses the rules that suit redaction, and adds those that the rule set lacks.
//!
//! A scanner's false alarm costs a person a glance. Ours changes the text that a model works on, so
//! only rules that name one issuer's format are kept.

use secrets_scanner::RuleConfig;

/// The formats that the rule set lacks, or knows only in one length.
pub(crate) const OWN_PATTERNS: &[&str] = &[
    // Issuers change the length of their tokens, and a tool may cut a token off.
    r"\b(?:sk-|glpat-|xox[abeprs]-|xapp-|AIza|GOCSPX-|pypi-|xai-|pplx-|tvly-)[\w-]{16,}",
    r"\b(?:[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|gsk_|dop_v1_|shpat_)[\w-]{16,}",
    r"\b(?:hf|npm)_[A-Za-z0-9]{16,}",
    r"\b(?:ya29|SG)\.[\w.-]{20,}",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    // A JSON web token, whether it is signed or encrypted.
    r"\beyJ[\w-]{8,}\.[\w-]*(?:\.[\w-]*)+",
    r"\b[Bb](?:earer|EARER)[ \t]+([\w.~+/=-]{16,})",
    // Services that Hermes uses: Telegram, Matrix, ntfy, Supabase, Notion, Browserbase and others.
    r"\d{8,12}:AA[\w-]{30,}",
    r"\b(?:syt_|mct_|sb_secret_|bb_(?:live|test)_|hsk_|brv_|retaindb_)[\w-]{20,}",
    r"\b(?:tk_[a-z0-9]{29}|secret_[A-Za-z0-9]{43}|nsec1[a-z0-9]{58})\b",
    r"\b[MNO][\w-]{23,27}\.G[\w-]{5}\.[\w-]{38}",
    // Facebook's token for an application.
    r"\b\d{14,15}\d\|[\w-]{27,40}",
    // The rule set finds these only near the issuer's name, although they can be told without it.
    r"\b(?:ATATT3|ATCTT3)[\w=-]{100,}",
    r"\b(?:ATBB|NRAK-|NRII-|nfp_|pcsk_|rnd_|tfp_)[\w-]{27,}",
    r"\bnpg_[A-Za-z0-9]{12}\b",
    r"\b1//0[\w-]{40,}",
    r"\b[0-9a-f]{32}-us\d{1,2}\b",
    r"\bkey-[0-9a-f]{32}\b",
    r"\bsk\.eyJ[\w-]{20,}\.[\w-]{20,}",
    // Addresses whose path or signature is the secret.
    r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{16,})",
    r"(?:[?&;]sig|X-Amz-Signature|X-Goog-Signature)=([\w%+/=-]{32,})",
];

/// Rules that `src/assignments` and `src/logins.rs` replace, since those spare placeholders and
/// mask only the password.
const REPLACED: &[&str] = &[
    "generic-api-key",
    "curl-auth-header",
    "curl-auth-user",
    "private-key",
    "kingfisher.auth.",
    "kingfisher.curl.",
    "kingfisher.generic.",
    "kingfisher.gradle.",
    "kingfisher.http.",
    "kingfisher.jdbc.",
    "kingfisher.odbc.",
    "kingfisher.pem.",
    "kingfisher.privkey.",
];

/// Rules that match ordinary names, hashes or identifiers that are meant to be public.
const TOO_WIDE: &[&str] = &[
    "my-internal-api-key",
    "clipdrop-api-key",
    "mistral-ai-api-key",
    "sourcegraph-access-token",
    "vapi-api-key",
    "xai-api-key",
    "kingfisher.airtable.2",
    "kingfisher.amazonoauth.",
    "kingfisher.azure.1",
    "kingfisher.coinbase.",
    "kingfisher.gcp.",
    "kingfisher.hcaptcha.",
    "kingfisher.infisical.",
    "kingfisher.jenkins.",
    "kingfisher.mixpanel.",
    "kingfisher.phpmailer.",
    "kingfisher.ramp.1",
    "kingfisher.scale.1",
    "kingfisher.stripe.1",
    "kingfisher.supabase.4",
    "kingfisher.terraform.1",
    "kingfisher.travisci.",
    "kingfisher.unkey.2",
];

/// The pattern of a rule that suits redaction.
pub(crate) fn pattern_of(rule: &RuleConfig) -> Option<&str> {
    let pattern = rule.regex.as_deref()?;
    let mut left_out = REPLACED.iter().chain(TOO_WIDE);
    let is_left_out = left_out.any(|start| rule.id.starts_with(start));
    // An event has no file name.
    let needs_a_path = rule.path.is_some();
    // Such a rule takes any hash that stands within a few lines of an issuer's name.
    let is_loose = pattern.contains(r"(?:.|[\n\r])");
    // `src/logins.rs` masks the password in a URL of any scheme, and leaves the host readable.
    let is_login = ["://", r":\/\/"]
        .iter()
        .any(|start| pattern.contains(start))
        && pattern.contains('@')
        && !pattern.contains("webhook");
    (!is_left_out && !needs_a_path && !is_loose && !is_login).then_some(pattern)
}
