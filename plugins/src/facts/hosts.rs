//! Finds the host in an address, as the URL standard spells it: in lower case, and without a user
//! or a port.

use url::Url;

use super::word::Word;

/// Returns the host of `scheme://user@host:port/path`, in which all but the host may be left out.
/// Returns `None` if the host cannot be known.
pub(super) fn of_address(address: &Word) -> Option<String> {
    let text = address.text.trim();
    let rest = after_scheme(text).unwrap_or(text);
    let authority = rest.split(['/', '?', '#']).next()?;
    // Clients disagree on whether a backslash ends the authority.
    if authority.contains('\\') {
        return None;
    }
    let with_port = authority.rsplit('@').next()?;
    let host = match with_port.find(']') {
        Some(bracket) => &with_port[..=bracket],
        None => with_port.split(':').next()?,
    };
    if address.part(host).has_unknown {
        return None;
    }
    let url = Url::parse(&format!("http://{host}")).ok()?;
    Some(url.host_str()?.trim_end_matches('.').to_owned())
}

/// Whether `git`, `scp` and `rsync` would take `text` for a place on another host.
pub(super) fn is_remote(text: &str) -> bool {
    let before_colon = text.split_once(':').map(|(before, _)| before);
    before_colon.is_some_and(|before| !before.is_empty() && !before.contains('/'))
}

/// Returns the path of a `file:` URL.
pub(super) fn local_path(address: &Word) -> Option<Word> {
    let url = Url::parse(&address.text).ok()?;
    let path = url.to_file_path().ok().filter(|_| url.scheme() == "file")?;
    Some(address.part(&path.to_string_lossy()))
}

pub(super) fn after_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_once("://")?;
    let is_in_scheme = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
    scheme.bytes().all(is_in_scheme).then_some(rest)
}
