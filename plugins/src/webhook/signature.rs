//! Signs requests as Standard Webhooks 1.0 describes.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{
    hmac,
    rand::{SystemRandom, generate},
};
use tempfile::NamedTempFile;

const PREFIX: &str = "whsec_";
const FILE: &str = "secret";

#[derive(Clone)]
pub(super) struct Secret(hmac::Key);

impl Secret {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match BASE64_STANDARD.decode(text.strip_prefix(PREFIX).unwrap_or(text)) {
            Ok(key) if !key.is_empty() => Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key))),
            _ => Err(format!(
                "it must be `{PREFIX}` and Base64; make one with \
                 `echo {PREFIX}$(openssl rand -base64 32)`"
            )),
        }
    }

    /// Returns the secret that is kept in `folder`, and makes it if there is none yet.
    pub(super) fn kept_in(folder: &Path) -> Result<Self, String> {
        let path = folder.join(FILE);
        let failure = |why: String| format!("cannot use {}: {why}", path.display());
        if !path.exists() {
            create(folder, &path).map_err(|error| failure(error.to_string()))?;
        }
        let text = fs::read_to_string(&path).map_err(|error| failure(error.to_string()))?;
        Self::parse(&text).map_err(failure)
    }

    /// Returns the value of the header `webhook-signature`.
    pub(super) fn sign(&self, id: &str, unix_seconds: i64, body: &str) -> String {
        let tag = hmac::sign(&self.0, format!("{id}.{unix_seconds}.{body}").as_bytes());
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    }
}

fn create(folder: &Path, path: &Path) -> io::Result<()> {
    let key = generate::<[u8; 32]>(&SystemRandom::new());
    let key = key.map_err(|_| io::Error::other("the system gives no random numbers"))?;
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{PREFIX}{}", BASE64_STANDARD.encode(key.expose()))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        // During a reload, the plugin's other process may have been quicker.
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}
