//! The last plan, kept on disk so that a gateway that starts while the broker is away knows what
//! must block (promise P3).
//!
//! A plan belongs to one connection. `data/plan.pb` has the plan of this home's own broker, and
//! `data/plans.d` has one for each other address and token. A file is synced and then replaced in
//! one step, and it has a checksum, so a reader gets a whole plan or an error. Room for the next
//! plan is reserved in `data/plan.room`, so a full disk does not prevent a change.
//!
//! Every function here may block on the disk.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use hookwire_proto::v1::{Plan, SavedPlan};
use prost::Message;
use tempfile::NamedTempFile;

use crate::paths::{Home, in_path};

const FORMAT: u32 = 1;
/// A file of the first release has no checksum, and begins with the field `format`.
const FIRST_RELEASE_START: [u8; 2] = [0x08, 0x01];

const OWN_PLAN: &str = "plan.pb";
const OTHER_PLANS: &str = "plans.d";
const ROOM: &str = "plan.room";
const TEMPORARY_PREFIX: &str = ".plan.";

/// How many plans of other connections are kept. The ones that were written longest ago go first.
const MAX_OTHER_PLANS: usize = 256;
const MIN_ROOM_BYTES: usize = 64 << 10;
/// A temporary file of this age was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

fn path(home: &Home) -> PathBuf {
    if is_local(home) {
        return home.data_dir().join(OWN_PLAN);
    }
    let name = format!("{}.pb", home.connection("gateway").fingerprint());
    home.data_dir().join(OTHER_PLANS).join(name)
}

pub(crate) fn is_local(home: &Home) -> bool {
    home.connection("gateway").address() == home.target("gateway")
}

/// Whether the broker itself keeps the plan of this home's connection up to date. A gateway then
/// leaves the file alone, because the gateway's plan may be the older of the two.
pub fn is_kept_by_broker(home: &Home) -> bool {
    is_local(home) && home.config_file().exists()
}

/// The saved plan of this home's connection, or `None` if no plan was ever saved in this home.
///
/// A file that is damaged or of a later format is an error. So is a missing file in a home that has
/// had a plan, since plugins are then known to be in use.
pub fn load(home: &Home) -> io::Result<Option<Plan>> {
    let path = path(home);
    let bytes = match fs::read(&path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound && !has_had_plan(home) => {
            return Ok(None);
        }
        Err(error) => return Err(in_path(&path, error)),
    };
    match decode(&bytes) {
        Some(plan) => Ok(Some(plan)),
        None => Err(io::Error::other(format!(
            "{} is not a plan of format {FORMAT}",
            path.display()
        ))),
    }
}

fn has_had_plan(home: &Home) -> bool {
    let names = [OWN_PLAN, OTHER_PLANS, ROOM];
    names.iter().any(|name| home.data_dir().join(name).exists())
}

/// Replaces the saved plan in one step, unless it is the same. If that fails, the older plan is
/// discarded, so that nobody follows it.
pub fn save(home: &Home, plan: &Plan) -> io::Result<()> {
    let Err(error) = stage(home, plan).and_then(Staged::commit) else {
        return Ok(());
    };
    match discard(&path(home)) {
        Ok(()) => Err(error),
        Err(cause) => Err(io::Error::new(
            error.kind(),
            format!("{error}, and an older plan cannot be removed: {cause}"),
        )),
    }
}

/// Empties the file if possible, because an empty file still shows that there has been a plan.
fn discard(path: &Path) -> io::Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    match File::options().write(true).truncate(true).open(path) {
        Ok(file) => file.sync_all(),
        Err(_) => fs::remove_file(path),
    }
}

/// A plan that is on the disk but is not yet the saved plan. Dropping this changes nothing.
#[must_use]
pub struct Staged {
    data_dir: PathBuf,
    path: PathBuf,
    plan_bytes: usize,
    /// `None` if the saved plan is the same already.
    file: Option<NamedTempFile>,
}

/// Writes `plan` beside the saved plan, which stays as it is until [`Staged::commit`].
pub fn stage(home: &Home, plan: &Plan) -> io::Result<Staged> {
    let bytes = encode(plan);
    let mut staged = Staged {
        data_dir: home.data_dir(),
        path: path(home),
        plan_bytes: bytes.len(),
        file: None,
    };
    let on_disk = fs::read(&staged.path).unwrap_or_default();
    if on_disk == bytes {
        return Ok(staged);
    }
    match staged.write(&bytes) {
        Ok(file) => staged.file = Some(file),
        // The file is of the first release, and lacks only the checksum.
        Err(_) if decode(&on_disk).as_ref() == Some(plan) => {}
        Err(error) => return Err(in_path(&staged.path, error)),
    }
    Ok(staged)
}

impl Staged {
    /// Makes the staged plan the saved one.
    pub fn commit(mut self) -> io::Result<()> {
        if let Some(file) = self.file.take() {
            self.replace_with(file)
                .map_err(|error| in_path(&self.path, error))?;
            // The plan is saved whether or not this works, and the next change tries again.
            let _ = self.remove_old_files();
        }
        // A full disk has no room to reserve. Every save tries again, even one of the same plan.
        let _ = self.reserve_room();
        Ok(())
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.data_dir)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<NamedTempFile> {
        Home::create_private(self.folder())?;
        self.new_file(bytes).or_else(|error| {
            // The first error is the one that says what is wrong with the disk.
            self.take_room()
                .and_then(|room| fill(room, bytes))
                .map_err(|_| error)
        })
    }

    fn new_file(&self, bytes: &[u8]) -> io::Result<NamedTempFile> {
        let file = NamedTempFile::with_prefix_in(TEMPORARY_PREFIX, &self.data_dir)?;
        fill(file, bytes)
    }

    /// Renames the reserved file, so that only one of several processes gets it.
    fn take_room(&self) -> io::Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(TEMPORARY_PREFIX);
        builder.make_in(&self.data_dir, |name| {
            fs::rename(self.data_dir.join(ROOM), name)?;
            File::options().write(true).open(name)
        })
    }

    fn replace_with(&self, file: NamedTempFile) -> io::Result<()> {
        file.persist(&self.path)?;
        File::open(self.folder())?.sync_all()
    }

    /// Reserves room for a plan of at least twice the size.
    fn reserve_room(&self) -> io::Result<()> {
        let path = self.data_dir.join(ROOM);
        let wanted = (2 * self.plan_bytes).next_multiple_of(MIN_ROOM_BYTES);
        if !fs::metadata(&path).is_ok_and(|room| room.len() >= wanted as u64) {
            self.new_file(&vec![0; wanted])?.persist(path)?;
        }
        Ok(())
    }

    fn remove_old_files(&self) -> io::Result<()> {
        let now = fs::metadata(&self.path)?.modified()?;
        for entry in fs::read_dir(&self.data_dir)? {
            let entry = entry?;
            let name = entry.file_name();
            if name.to_string_lossy().starts_with(TEMPORARY_PREFIX)
                && let Ok(age) = now.duration_since(entry.metadata()?.modified()?)
                && age > ABANDONED_AFTER
            {
                fs::remove_file(entry.path())?;
            }
        }

        let mut others = Vec::new();
        for entry in fs::read_dir(self.data_dir.join(OTHER_PLANS))? {
            let entry = entry?;
            if entry.path() != self.path {
                others.push((entry.metadata()?.modified()?, entry.path()));
            }
        }
        others.sort();
        for (_, path) in others.iter().rev().skip(MAX_OTHER_PLANS - 1) {
            fs::remove_file(path)?;
        }
        Ok(())
    }
}

/// Writes over the start of `file`, which needs no new room if the file is long enough.
fn fill(mut file: NamedTempFile, bytes: &[u8]) -> io::Result<NamedTempFile> {
    file.as_file_mut().write_all(bytes)?;
    file.as_file().set_len(bytes.len() as u64)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn encode(plan: &Plan) -> Vec<u8> {
    let rest = SavedPlan {
        format: FORMAT,
        plan: Some(plan.clone()),
        checksum: None,
    };
    let rest = rest.encode_to_vec();
    [checksum_field(&rest), rest].concat()
}

fn checksum_field(rest: &[u8]) -> Vec<u8> {
    let field = SavedPlan {
        checksum: Some(crc32fast::hash(rest)),
        ..SavedPlan::default()
    };
    field.encode_to_vec()
}

fn decode(bytes: &[u8]) -> Option<Plan> {
    if !bytes.starts_with(&FIRST_RELEASE_START) {
        let (field, rest) = bytes.split_at_checked(checksum_field(&[]).len())?;
        if field != checksum_field(rest) {
            return None;
        }
    }
    let saved = SavedPlan::decode(bytes).ok()?;
    saved.plan.filter(|_| saved.format == FORMAT)
}

#[cfg(test)]
mod tests;
