//! Tokens, certificates and keys, as the configuration names them.

use std::{
    fs::File,
    hash::{Hash, Hasher},
    io::Read,
    path::Path,
};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{
    Filling,
    reader::{Map, Reader},
    yaml::Node,
};

const MAX_FILE_BYTES: u64 = 1 << 20;
const ADVISED_TOKEN_BYTES: usize = 16;

/// All that the broker keeps of a token that it checks. Neither finding nor comparing one takes a time that tells of the token.
#[derive(Clone, Copy, Eq)]
pub(crate) struct TokenDigest([u8; 32]);

impl TokenDigest {
    pub(crate) fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }
}

impl PartialEq for TokenDigest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for TokenDigest {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

pub(super) struct Secrets<'a> {
    pub(super) reader: &'a Reader<'a>,
    pub(super) folder: &'a Path,
    /// Where `{profile}` has a meaning.
    pub(super) filling: Option<&'a Filling<'a>>,
}

impl Secrets<'_> {
    pub(super) fn text(&self, node: &Node) -> Option<String> {
        match self.filling {
            Some(filling) => Some(filling.text(&self.reader.template(node)?)),
            None => self.reader.text(node),
        }
    }

    pub(super) fn file(&self, node: &Node) -> Option<Vec<u8>> {
        let (path, mut bytes) = (self.folder.join(self.text(node)?), Vec::new());
        match File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
            Ok(_) => Some(bytes),
            Err(error) => self
                .reader
                .mistake(node, format!("cannot read {}: {error}", path.display())),
        }
    }

    /// From `token` or `token_file`, if there is either.
    pub(super) fn token(&self, keys: &Map) -> Option<String> {
        let (at, token) = match (keys.get("token"), keys.get("token_file")) {
            (Some(_), Some(file)) => {
                return self
                    .reader
                    .mistake(file.key, "keep one of `token` and `token_file`");
            }
            (Some(token), None) => (token.value, self.text(token.value)?),
            (None, file) => (
                file?.value,
                String::from_utf8_lossy(&self.file(file?.value)?).into_owned(),
            ),
        };
        let token = token.trim_start_matches('\u{feff}').trim();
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

    /// A certificate and its key, from `cert` and `key`.
    pub(super) fn identity(&self, tls: &Map) -> Option<(Vec<u8>, Vec<u8>)> {
        match (tls.get("cert"), tls.get("key")) {
            (Some(cert), Some(key)) => self.file(cert.value).zip(self.file(key.value)),
            (one, other) => self
                .reader
                .mistake(one.or(other)?.key, "give both `cert` and `key`"),
        }
    }
}
