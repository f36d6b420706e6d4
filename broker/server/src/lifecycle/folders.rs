//! The data folders of launched plugins.
//!
//! A folder exists before its plugin hears of it, and is made again if it is deleted. A sidecar
//! that never comes into force takes the folders that were made for it away again.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hookwire_home::Home;
use tokio::time::{sleep, timeout};

use super::{Lifecycle, blocking::HUNG_AFTER, managed::ManagedSidecar, task::SidecarTask};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How long a profile's calls wait for its folder. Many plugins can answer without one, and this
/// leaves them half of the default deadline for that.
const CREATED_WITHIN: Duration = Duration::from_millis(500);
const PART: &str = "data folders";

/// Creates one of a sidecar's folders. Until the sidecar is in force, this notes which folders it
/// has made. This may block.
pub(super) fn create(home: &Home, sidecar: &ManagedSidecar, folder: &Path) -> io::Result<()> {
    if sidecar.has_been_in_force() {
        return create_private(folder);
    }
    let data_dir = home.data_dir();
    let own = folder.ancestors().take_while(|path| *path != data_dir);
    let is_missing = |path: &&Path| {
        let found = fs::symlink_metadata(path);
        found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    let missing: Vec<&Path> = own.filter(is_missing).collect();
    let mut created = sidecar.created_folders.lock();
    created.extend(missing.into_iter().map(Path::to_owned));
    drop(created);
    create_private(folder)
}

fn create_private(folder: &Path) -> io::Result<()> {
    Home::create_private(folder).map_err(|error| {
        let message = format!("cannot create {}: {error}", folder.display());
        io::Error::new(error.kind(), message)
    })
}

/// Creates the folders that a shared sidecar's new profiles wait for, and tells the plugin of those
/// profiles.
pub(super) async fn admit_profiles(task: &SidecarTask) {
    let mut places = task.managed.places();
    places.retain(|place| place.awaits_folder());
    if places.is_empty() {
        return;
    }
    let home = task.lifecycle.home.clone();
    let sidecar = Arc::clone(&task.managed);
    let waiting = places.clone();
    let creating = move || {
        for folder in waiting.iter().flat_map(|place| &place.folder) {
            // `keep` tries again, and reports the failure.
            drop(create(&home, &sidecar, folder));
        }
    };
    drop(timeout(CREATED_WITHIN, task.lifecycle.files.try_run(creating)).await);
    for place in places {
        place.stop_awaiting_folder();
    }
}

/// Admits each profile that joins a shared sidecar. This never returns.
pub(super) async fn keep_admitting_profiles(task: &SidecarTask) {
    loop {
        task.managed.profile_joined.notified().await;
        admit_profiles(task).await;
    }
}

/// Makes each folder in use again if it has been deleted. This never returns.
pub(super) async fn keep(lifecycle: &Arc<Lifecycle>) {
    let health = &lifecycle.health;
    loop {
        sleep(CHECK_EVERY).await;
        let shared = Arc::clone(lifecycle);
        let checking = move || {
            let mut outcome = Ok(());
            for folder in in_use(&shared).iter().filter(|folder| !folder.is_dir()) {
                outcome = outcome.and(create_private(folder));
            }
            outcome
        };
        let report_hang = || {
            let problem = format!("the disk has not answered for {HUNG_AFTER:?}; check its mount");
            health.report(PART, Some(problem));
        };
        let outcome = lifecycle.files.run(checking, report_hang).await.flatten();
        let advise = |error| format!("{error}; make room, or correct the permissions");
        health.report(PART, outcome.err().map(advise));
    }
}

/// Removes the folders that were made for a sidecar that has ended without coming into force,
/// except those that a sidecar in force uses.
pub(super) async fn remove_created(task: &SidecarTask) {
    let created = std::mem::take(&mut *task.managed.created_folders.lock());
    if created.is_empty() {
        return;
    }
    let lifecycle = Arc::clone(&task.lifecycle);
    let removing = move || {
        let in_use = in_use(&lifecycle);
        for folder in created {
            if !in_use.iter().any(|used| used.starts_with(&folder))
                && let Err(error) = fs::remove_dir_all(&folder)
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!(%error, "cannot remove {}", folder.display());
            }
        }
    };
    if let Err(error) = task.lifecycle.files.try_run(removing).await {
        tracing::warn!(%error, "cannot remove the plugin's new data folders");
    }
}

/// Returns the folders of the profiles that the sidecars in force serve.
fn in_use(lifecycle: &Lifecycle) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::new();
    for sidecar in lifecycle.running().iter() {
        if sidecar.has_been_in_force() {
            for place in sidecar.places() {
                folders.extend(place.folder_in_use().cloned());
            }
        }
    }
    folders
}
