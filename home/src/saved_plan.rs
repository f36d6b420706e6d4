//! The last plan, kept on disk so that a gateway that starts while the broker is away knows what
//! must block. The file is replaced in one step, so a reader sees a whole plan or none.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use hookwire_proto::v1::{Plan, SavedPlan};
use prost::Message;

use crate::paths::Home;

const FORMAT: u32 = 1;

fn path(home: &Home) -> PathBuf {
    home.data_dir().join("plan.pb")
}

/// The saved plan, if there is one. A file that is damaged or of a later format is an error.
pub fn load(home: &Home) -> io::Result<Option<Plan>> {
    let bytes = match fs::read(path(home)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error),
        Ok(bytes) => bytes,
    };
    match SavedPlan::decode(bytes.as_slice()) {
        Ok(SavedPlan {
            format: FORMAT,
            plan: Some(plan),
            ..
        }) => Ok(Some(plan)),
        _ => Err(io::Error::other(format!(
            "{} is not a plan of format {FORMAT}",
            path(home).display()
        ))),
    }
}

/// Replaces the saved plan in one step, unless it is the same.
pub fn save(home: &Home, plan: &Plan) -> io::Result<()> {
    let saved = SavedPlan {
        format: FORMAT,
        plan: Some(plan.clone()),
        checksum: None,
    };
    let bytes = saved.encode_to_vec();
    if fs::read(path(home)).is_ok_and(|on_disk| on_disk == bytes) {
        return Ok(());
    }

    Home::create_private(&home.data_dir())?;
    let mut file = tempfile::NamedTempFile::new_in(home.data_dir())?;
    file.write_all(&bytes)?;
    file.persist(path(home))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cut_short_anywhere_is_never_taken_for_a_plan() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(&folder).unwrap();
        let plan = Plan {
            id: "id".into(),
            profiles: [("work".into(), Default::default())].into(),
            ..Plan::default()
        };
        assert_eq!(load(&home).unwrap(), None);
        save(&home, &plan).unwrap();
        assert_eq!(load(&home).unwrap(), Some(plan));

        let whole = fs::read(path(&home)).unwrap();
        for length in 0..whole.len() {
            fs::write(path(&home), &whole[..length]).unwrap();
            assert!(load(&home).is_err(), "{length} bytes");
        }
    }
}
