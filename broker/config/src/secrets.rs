//! Tokens, certificates and keys, as the configuration names them.
//!
//! Their files are read when the configuration is, so a missing file is a mistake with a line.

use hookwire_core::template::Placeholders;
use hookwire_home::limited_file::{MAX_SECRET_MIB, read_limited};

use crate::{
    reader::{Map, Reader},
    yaml::Node,
};

/// A shorter token draws a warning.
const ADVISED_TOKEN_BYTES: usize = 16;

/// Reads secrets, and the texts and files that go with them.
pub(crate) struct SecretReader<'a> {
    pub(crate) reader: &'a Reader<'a>,
    /// The values for `{profile}` and `{profile_home}`. Without them, these are mistakes.
    pub(crate) placeholders: Option<&'a Placeholders>,
}

impl<'a> SecretReader<'a> {
    /// Returns a reader for a section that belongs to no profile.
    pub(crate) fn without_profile(reader: &'a Reader<'a>) -> Self {
        Self {
            reader,
            placeholders: None,
        }
    }

    /// Reads a scalar, and replaces its variables and placeholders.
    pub(crate) fn text(&self, node: &Node) -> Option<String> {
        match self.placeholders {
            Some(placeholders) => Some(placeholders.text(&self.reader.template(node)?)),
            None => self.reader.text(node),
        }
    }

    /// Returns the content of the file that `node` names.
    pub(crate) fn file(&self, node: &Node) -> Option<Vec<u8>> {
        let path = self.reader.folder.join(self.text(node)?);
        match read_limited(&path, MAX_SECRET_MIB) {
            Ok(bytes) => Some(bytes),
            Err(error) => {
                let message = format!("cannot read {}: {error}", path.display());
                self.reader.mistake(node, message)
            }
        }
    }

    /// Returns the token from `token` or `token_file`. It is no mistake if both are absent.
    pub(crate) fn token(&self, keys: &Map) -> Option<String> {
        let reader = self.reader;
        match (keys.get("token"), keys.get("token_file")) {
            (Some(_), Some(file)) => {
                reader.mistake(file.key, "keep one of `token` and `token_file`")
            }
            (Some(token), None) => self.checked_token(token.value, &self.text(token.value)?),
            (None, Some(file)) => {
                let bytes = self.file(file.value)?;
                self.checked_token(file.value, &String::from_utf8_lossy(&bytes))
            }
            (None, None) => None,
        }
    }

    /// Returns the token without what an editor puts around it. No message here quotes the token.
    fn checked_token(&self, at: &Node, text: &str) -> Option<String> {
        let token = text.trim_start_matches('\u{feff}').trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return self.reader.mistake(
                at,
                "a token is one word of ASCII; make one with `openssl rand -hex 16`",
            );
        }
        if token.len() < ADVISED_TOKEN_BYTES {
            self.reader.warn(
                at,
                "this token is short enough to be guessed; make one with `openssl rand -hex 16`",
            );
        }
        Some(token.to_owned())
    }

    /// Returns the contents of the files `cert` and `key`. It is no mistake if both are absent.
    pub(crate) fn identity(&self, tls: &Map) -> Option<(Vec<u8>, Vec<u8>)> {
        match (tls.get("cert"), tls.get("key")) {
            (Some(cert), Some(key)) => {
                // Both are read before the first `?`, so that two missing files give two mistakes.
                let cert = self.file(cert.value);
                let key = self.file(key.value);
                Some((cert?, key?))
            }
            (Some(only), None) | (None, Some(only)) => {
                self.reader.mistake(only.key, "give both `cert` and `key`")
            }
            (None, None) => None,
        }
    }
}
