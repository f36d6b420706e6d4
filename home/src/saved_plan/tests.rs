use super::*;
use crate::channel::Connection;

fn plan(id: &str) -> Plan {
    Plan {
        id: id.into(),
        profiles: [("work".into(), Default::default())].into(),
        ..Plan::default()
    }
}

fn remote(home: &Home, address: &str, token: &str) -> Home {
    home.with_remote("gateway", Connection::new(address, token))
}

#[test]
fn a_file_that_is_cut_short_or_changed_anywhere_is_never_taken_for_a_plan() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(&folder).unwrap();
    assert_eq!(load(&home).unwrap(), None);
    save(&home, &plan("id")).unwrap();
    assert_eq!(load(&home).unwrap(), Some(plan("id")));

    let whole = fs::read(path(&home)).unwrap();
    for position in 0..whole.len() {
        fs::write(path(&home), &whole[..position]).unwrap();
        assert!(load(&home).is_err(), "{position} bytes");
        for bit in 0..8 {
            let mut changed = whole.clone();
            changed[position] ^= 1 << bit;
            fs::write(path(&home), changed).unwrap();
            assert!(load(&home).is_err(), "bit {bit} of byte {position}");
        }
    }
    fs::remove_file(path(&home)).unwrap();
    assert!(load(&home).is_err(), "the home has had a plan");
}

#[test]
fn the_first_release_reads_a_file_with_a_checksum() {
    let saved = SavedPlan::decode(encode(&plan("id")).as_slice()).unwrap();
    assert_eq!((saved.format, saved.plan), (1, Some(plan("id"))));
}

#[test]
fn each_address_and_token_has_its_own_plan_and_no_file_has_the_token() {
    let folder = tempfile::tempdir().unwrap();
    let local = Home::at(&folder).unwrap();
    let homes = [
        local.clone(),
        remote(&local, "one:1", "secret-a"),
        remote(&local, "one:1", "secret-b"),
        remote(&local, "two:1", "secret-a"),
    ];
    save(&local, &plan("0")).unwrap();
    for (number, home) in homes.iter().enumerate().skip(1) {
        assert!(load(home).is_err(), "another connection's plan was used");
        save(home, &plan(&number.to_string())).unwrap();
    }
    for (number, home) in homes.iter().enumerate() {
        assert_eq!(load(home).unwrap(), Some(plan(&number.to_string())));
        assert!(!path(home).to_string_lossy().contains("secret"));
    }
}

#[test]
fn the_plans_of_other_connections_are_bounded() {
    let folder = tempfile::tempdir().unwrap();
    let home = remote(&Home::at(&folder).unwrap(), "one:1", "token");
    let others = home.data_dir().join(OTHER_PLANS);
    Home::create_private(&others).unwrap();
    for number in 0..MAX_OTHER_PLANS + 10 {
        fs::write(others.join(format!("{number}.pb")), "").unwrap();
    }
    save(&home, &plan("id")).unwrap();
    assert_eq!(fs::read_dir(others).unwrap().count(), MAX_OTHER_PLANS);
    assert_eq!(load(&home).unwrap(), Some(plan("id")));
}

#[test]
fn a_staged_plan_changes_nothing_until_its_commit() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(&folder).unwrap();
    save(&home, &plan("old")).unwrap();
    drop(stage(&home, &plan("dropped")).unwrap());
    let staged = stage(&home, &plan("new")).unwrap();
    assert_eq!(load(&home).unwrap(), Some(plan("old")));
    staged.commit().unwrap();
    assert_eq!(load(&home).unwrap(), Some(plan("new")));
    assert_eq!(fs::read_dir(home.data_dir()).unwrap().count(), 2);
}

/// The test runs itself again in a mount namespace, with a small disk at this variable's path.
#[test]
fn a_full_disk_keeps_a_true_plan_if_the_room_suffices_and_never_a_stale_one() {
    const DISK: &str = "HOOKWIRE_TEST_SMALL_DISK";
    let Some(disk) = std::env::var_os(DISK) else {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(r#"mount -t tmpfs -o size=1m none "${DISK}" && exec "$0" "$1""#);
        let output = std::process::Command::new("unshare")
            .args(["-rm", "sh", "-c", &script])
            .arg(std::env::current_exe().unwrap())
            .arg("a_full_disk_keeps_a_true_plan")
            .env(DISK, folder.path())
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.contains("1 passed"), "{output:?}");
        return;
    };

    let home = Home::at(disk).unwrap();
    save(&home, &plan("first")).unwrap();
    let mut filler = File::create(home.path().join("filler")).unwrap();
    for id in ["second", "third"] {
        while filler.write_all(&[0; 4096]).is_ok() {}
        save(&home, &plan(id)).unwrap();
        assert_eq!(load(&home).unwrap(), Some(plan(id)));
    }

    let huge = plan(&"x".repeat(4 * MIN_ROOM_BYTES));
    assert!(stage(&home, &huge).is_err());
    assert_eq!(load(&home).unwrap(), Some(plan("third")));
    assert!(save(&home, &huge).is_err() && load(&home).is_err());
}
