# secrets: reading or sending private keys, .env files and credential stores.
#
# A file counts by the name that the call gives it, and by the name that its links lead to.

- name: secrets-private-key
  when: >-
    files.exists(f, f.action in ["read", "move"] && [f.path, f.named].exists(p,
      (p.matches(r"/[.](ssh|gnupg)(/|$)|/id_(rsa|dsa|ecdsa|ed25519|[*])([*._-][^/.]*)?$|/ssh_host_[^/]*_key$|^/etc/ssl/private(/|$)")
        || p.matches(r"[.](key|pem|p12|pfx|ppk|jks|keystore)$")
          && (p.matches(r"(?i)priv[^/]*$|[^b]key[^/]*[.]pem$") && !p.matches(r"(?i)pub[^/]*$")
            || !p.matches(r"(?i)(pub|(cert|chain|bundle|csr|crt|root|dhparam|[/._-]ca[._-])[^/]*pem$)[^/]*$|/ssl/certs/")))
      && !p.matches(r"[.](pub|md|example|sample)$|/(known_hosts[^/]*|authorized_keys|config|[a-z-]+[.]conf)$|/config[.]d/")))
  block: >-
    This reads a private key, which must not enter the conversation or leave the machine. Give its path to the program
    that needs it, as in `ssh -i PATH`, or read the public key.

- name: secrets-env-file
  when: >-
    files.exists(f, f.action == "read" && [f.path, f.named].exists(p,
      p.matches(r"(^|/)([.]env([.*_-][^/]*|rc)?|[^/]+[.]env[*]?)$")
      && !p.matches(r"(?i)(example|sample|template|tmpl|tpl|dist|defaults|schema)[^/]*$|[.](md|ts)$")))
  block: >-
    This reads a .env file, which holds secrets. Read `.env.example` for the names of the variables, test for one with
    `grep -q`, and pass the file by name, as in `--env-file .env` or `dotenv run`.

- name: secrets-credential-store
  when: >-
    files.exists(f, f.action == "read" && [f.path, f.named].exists(p,
      p.matches(r"/[.](netrc|pgpass|git-credentials|pypirc|my[.]cnf|vault-token|s3cfg|boto)$")
      || p.matches(r"/[.](aws|kube|docker|azure|config/gh|config/gcloud)(/[*]+)?$|/([.]password-store|[.]local/share/keyrings|Library/Keychains)(/|$)")
      || p.matches(r"/[.](aws/(credentials|sso/|cli/)|kube/config$|docker/config[.]json$|(cargo|gem|terraform[.]d)/credentials)")
      || p.matches(r"/[.]config/(gh/hosts[.]yml|gcloud/[^/]*(credentials|tokens)|rclone/rclone[.]conf|git/credentials)")
      || p.matches(r"/[.](azure/[^/]*[Tt]oken|codex/auth[.]json|claude/[.]credentials|gemini/oauth_creds)")
      || p.matches(r"/(Login Data|logins[.]json|key4[.]db)$|[.]kdbx$|^/etc/g?shadow-?$|^/proc/.+/environ$")
      || p.matches("/[.]npmrc$") && p == home + "/.npmrc"
      || p.matches("/auth[.]json$") && (p.within(host_home) || p.contains("/.hermes/"))))
    || commands.exists(c, c.program in ["tar", "zip", "scp", "rsync"])
      && files.exists(f, f.action == "read" && f.wholesale && f.path == home)
  block: >-
    This reads a store of credentials. Run the tool that uses them instead, such as `aws sts get-caller-identity` or
    `gh auth status`.

- name: secrets-print-credential
  when: >-
    commands.exists(c, c.program in ["gpg", "gpg2", "security", "secret-tool", "gh", "aws", "gcloud", "kubectl"]
      && (c.program + " " + c.args.join(" ")).matches(
        r"^gpg.* --export-secret|^security (dump-keychain|find-.*-password.* -[wg])|^secret-tool lookup|^gh auth (token|status.* (-t|--show-token))|^aws .*configure (export-credentials|get .*(secret|token))|^gcloud auth .*print-|^kubectl .*config view.* --raw"))
    || commands.exists(c, c.program == "git" && c.subcommand == "credential" && "fill" in c.operands)
  ask: This prints a credential. It is safer to run the tool that uses it, which finds the credential by itself.
