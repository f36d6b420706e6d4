//! Reads the configuration file and the files that it names. A file is read whole or refused, so
//! that no secret or setting is ever cut short.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// The limit for a token, a certificate, a key or a `.env` file.
pub const MAX_SECRET_MIB: u64 = 1;

/// Returns the content of the file at `path`, which may have up to `max_mib` MiB.
pub fn read_limited(path: &Path, max_mib: u64) -> io::Result<Vec<u8>> {
    let max_bytes = max_mib << 20;
    let mut bytes = Vec::new();
    File::open(path)?
        .take(max_bytes + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over the limit of {max_mib} MiB; shorten it, or name another file"),
        ));
    }
    Ok(bytes)
}
