//! Tests the commands that edit Hermes's files. The bridge itself is tested with the Python
//! package.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

const ROOT: &str =
    "# Mine.\nmodel: x  # keep\nplugins:\n  enabled:\n    - other\n  disabled: [hookwire]\n";

fn beside_hermes(config: &str) -> Broker {
    let broker = Broker::configured(config);
    for profile in ["work", "2024", ".hidden"] {
        fs::create_dir_all(broker.path("hermes/profiles").join(profile)).unwrap();
    }
    fs::write(broker.path("dotfiles.yaml"), ROOT).unwrap();
    fs::set_permissions(
        broker.path("dotfiles.yaml"),
        fs::Permissions::from_mode(0o640),
    )
    .unwrap();
    std::os::unix::fs::symlink(
        broker.path("dotfiles.yaml"),
        broker.path("hermes/config.yaml"),
    )
    .unwrap();
    broker
}

#[test]
fn init_lists_the_profiles_that_it_finds() {
    let broker = beside_hermes("");
    fs::remove_file(broker.home.config_file()).unwrap();
    assert!(broker.succeeds(&["init"]).contains("default, 2024, work."));
    assert!(broker.succeeds(&["check"]).contains("\n2024 "));
}

#[test]
fn enable_needs_the_broker_saves_the_plan_and_harms_nothing() {
    let mut broker = beside_hermes(&guarded("", ""));
    let read = |broker: &Broker, file| fs::read_to_string(broker.path(file)).unwrap();
    assert!(
        broker
            .fails(&["hermes", "enable", "--all"])
            .contains("nothing was changed")
    );
    assert_eq!(read(&broker, "dotfiles.yaml"), ROOT);

    broker.start();
    fs::remove_file(broker.path("data/plan.pb")).unwrap();
    assert!(
        broker
            .fails(&["hermes", "enable", "--profile", "wrok"])
            .contains("did you mean `work`?")
    );
    assert!(
        broker
            .fails(&["hermes", "enable", "--hermes", "/bin/false"])
            .contains("the proof failed in 1 of")
    );
    assert!(
        broker.path("data/plan.pb").exists()
            && !broker.path("hermes/profiles/work/config.yaml").exists()
    );
    assert_eq!(
        read(&broker, "dotfiles.yaml"),
        ROOT.replace("[hookwire]", "[]")
            .replace("    - other", "    - hookwire\n    - other")
    );
    assert_eq!(
        broker
            .path("dotfiles.yaml")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o640
    );

    fs::write(broker.path("hermes/profiles/2024/config.yaml"), "a: [").unwrap();
    assert!(
        broker
            .fails(&["hermes", "enable", "--all"])
            .contains("1 of the profiles")
    );
    assert!(read(&broker, "hermes/profiles/work/config.yaml").contains("- hookwire"));

    broker.end(rustix::process::Signal::TERM);
    broker.configure("nonsense");
    broker.succeeds(&["hermes", "disable"]);
    assert_eq!(read(&broker, "hermes/config.yaml"), ROOT);
}
