use hookwire_proto::v1::OpenSession;
use tempfile::TempDir;

use super::{collecting::SPARE_FILES, *};

fn home() -> (TempDir, Home) {
    let folder = TempDir::new().unwrap();
    let home = Home::at(&folder).unwrap();
    (folder, home)
}

fn owed(count: u64) -> Note {
    Note::Owed(Owed {
        plugin: "audit".into(),
        profile: "work".into(),
        reason: "broker_restart".into(),
        count: Some(count),
        exceptions: None,
    })
}

fn set(key: &str, note: Note) -> Changes {
    Changes::from([(key.to_owned(), Some(note))])
}

fn collected(home: &Home) -> Vec<Note> {
    let mut all = Vec::new();
    Collector::new(home)
        .collect(|notes| {
            all.extend(notes);
            true
        })
        .unwrap();
    all
}

#[test]
fn the_next_broker_reads_what_was_noted_however_often_the_log_has_grown_or_started_over() {
    let (_folder, home) = home();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut ledger = Ledger::for_broker(&home);
    let mut expected = Notes::new();
    for step in 0..2000 {
        let key = rng.u32(..100).to_string();
        let session = Note::Session(OpenSessionOf {
            source_id: "x".repeat(rng.usize(..8000)),
            session: OpenSession::default(),
        });
        let note = rng.choice([None, Some(owed(step)), Some(session)]).unwrap();
        match &note {
            Some(note) => expected.insert(key.clone(), note.clone()),
            None => expected.remove(&key),
        };
        ledger.write(Changes::from([(key, note)])).unwrap();
        if rng.u8(..200) == 0 {
            ledger = Ledger::for_broker(&home);
            assert_eq!(ledger.notes(), &expected, "step {step}");
        }
    }
    assert_eq!(Ledger::for_broker(&home).notes(), &expected);
}

#[test]
fn a_log_whose_notes_are_all_current_grows_without_being_written_again() {
    let (_folder, home) = home();
    let contents = || fs::read(folder(&home).join(BROKER_FILE)).unwrap();
    let mut ledger = Ledger::for_broker(&home);
    ledger.write(set("first", owed(0))).unwrap();
    let before = contents();
    for count in 0..10_000 {
        ledger.write(set(&count.to_string(), owed(count))).unwrap();
    }
    let after = contents();
    assert!(after.len() > before.len());
    // The header has the length and the checksum of the first frame.
    assert_eq!(after[..8], before[..8]);
    assert_eq!(Ledger::for_broker(&home).notes().len(), 10_001);
}

#[test]
fn a_file_that_is_cut_or_changed_anywhere_is_read_whole_or_stands_for_any_loss() {
    let (_folder, home) = home();
    let mut ledger = Ledger::for_broker(&home);
    ledger.write(set("first", owed(1))).unwrap();
    ledger.write(set("second", owed(2))).unwrap();
    let path = folder(&home).join(BROKER_FILE);
    let whole = fs::read(&path).unwrap()[..200].to_vec();

    for place in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[place] ^= 4;
        let mut zeroed = whole.clone();
        zeroed[place..].fill(0);
        for damaged in [&whole[..place], &flipped, &zeroed] {
            fs::write(&path, damaged).unwrap();
            let read = Ledger::for_broker(&home).notes;
            let is_noticed = read.values().any(|note| *note == Note::Anything(()));
            assert!(is_noticed || read == ledger.notes, "byte {place}");
        }
    }
}

#[test]
fn a_gateways_notes_are_collected_once_and_only_after_it_has_ended() {
    let (_folder, home) = home();
    let mut ledger = Ledger::for_gateway(&home);
    ledger.write(set("key", owed(3))).unwrap();
    assert_eq!(collected(&home), []);
    drop(ledger);

    // Another gateway must not take the file while it has notes.
    let mut next = Ledger::for_gateway(&home);
    next.write(Changes::new()).unwrap();
    assert_eq!(collected(&home), [owed(3)]);
    next.close().unwrap();
    assert_eq!(collected(&home), []);
    assert_eq!(files_in(&folder(&home)).unwrap().len(), SPARE_FILES);
}

#[test]
fn a_gateway_takes_a_spare_file_and_its_notes_need_no_more_room() {
    let (_folder, home) = home();
    Ledger::for_broker(&home).close().unwrap();
    collected(&home);
    let sizes = || -> Vec<_> {
        let paths = files_in(&folder(&home)).unwrap().into_iter();
        paths.map(|path| path.metadata().unwrap().len()).collect()
    };
    let before = sizes();

    let mut ledger = Ledger::for_gateway(&home);
    for count in 0..3000 {
        ledger.write(set("key", owed(count))).unwrap();
    }
    assert_eq!(sizes(), before);
    drop(ledger);
    assert_eq!(collected(&home), [owed(2999)]);
}

#[test]
fn a_second_broker_writes_nothing_until_the_first_has_ended() {
    let (_folder, home) = home();
    let mut first = Ledger::for_broker(&home);
    first.write(set("key", owed(1))).unwrap();
    let mut second = Ledger::for_broker(&home);
    assert!(second.write(set("key", owed(2))).is_err());
    assert!(!second.has_written_losses());
    assert_eq!(Ledger::for_broker(&home).notes["key"], owed(1));

    drop(first);
    second.write(Changes::new()).unwrap();
    assert_eq!(Ledger::for_broker(&home).notes["key"], owed(2));
}

#[test]
fn a_deleted_file_is_made_anew_with_all_its_notes() {
    let (_folder, home) = home();
    let mut ledger = Ledger::for_broker(&home);
    ledger.write(set("first", owed(1))).unwrap();
    let session = Note::Session(OpenSessionOf::default());
    ledger.write(set("third", session.clone())).unwrap();
    assert_eq!(ledger.notes.len(), 1, "a session takes no memory");
    fs::remove_dir_all(home.data_dir()).unwrap();
    fs::write(home.data_dir(), "a file in the folder's place").unwrap();
    let error = ledger.write(set("second", owed(2))).unwrap_err();
    assert!(error.to_string().contains("ledger.d"), "{error}");

    fs::remove_file(home.data_dir()).unwrap();
    ledger.write(Changes::new()).unwrap();
    let notes = Ledger::for_broker(&home).notes.into_values();
    assert_eq!(Vec::from_iter(notes), [owed(1), owed(2), session]);
}

#[test]
fn the_first_releases_files_become_notes_once() {
    let (_folder, home) = home();
    for (path, content) in [
        ("undelivered.v1/audit.work", "7"),
        ("unpublished.v1/audit.work", "8"),
        ("sources.v1/0123", "\"gateway\"\nwork\nhome\n"),
        ("losses.d/damaged.pb", "not a note"),
    ] {
        let path = home.data_dir().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let source = Note::Source(LiveSource {
        source_id: "gateway".into(),
        profiles: vec!["work".into(), "home".into()],
    });
    let expected = [owed(7), owed(8), source, Note::Anything(())];
    assert_eq!(collected(&home), expected);
    assert_eq!(collected(&home), []);
}

#[test]
fn a_note_that_cannot_be_removed_is_passed_on_only_once() {
    let (_folder, home) = home();
    let folder = home.data_dir().join("undelivered.v1");
    let moved = folder.with_extension("moved");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("audit.work"), "7").unwrap();

    // Permissions would not stop root, so the folder is taken away for the moment of the removal.
    let mut collector = Collector::new(&home);
    let outcome = collector.collect(|_| fs::rename(&folder, &moved).is_ok());
    assert!(outcome.unwrap_err().to_string().contains("audit.work"));
    fs::rename(&moved, &folder).unwrap();
    collector
        .collect(|notes| {
            assert_eq!(notes, []);
            true
        })
        .unwrap();
    assert_eq!(collected(&home), []);
}

#[test]
fn a_note_stays_until_whoever_has_taken_it_has_written_it() {
    let (_folder, home) = home();
    Ledger::for_gateway(&home)
        .write(set("key", owed(7)))
        .unwrap();
    let mut collector = Collector::new(&home);
    let mut taken = Vec::new();
    for _ in 0..2 {
        let unable_to_write = |notes| {
            taken.extend(notes);
            false
        };
        collector.collect(unable_to_write).unwrap();
    }
    assert_eq!(taken, [owed(7)]);
    assert_eq!(collected(&home), [owed(7)], "the next broker finds it");
    assert_eq!(collected(&home), []);
}

#[test]
fn a_ledger_that_is_deleted_between_two_brokers_stands_for_any_loss() {
    let (_folder, home) = home();
    assert_eq!(Ledger::for_broker(&home).notes, Notes::new());
    for deleted in [folder(&home), home.data_dir()] {
        let mut ledger = Ledger::for_broker(&home);
        ledger.write(Changes::new()).unwrap();
        fs::remove_file(witness_of(&home)).unwrap();
        ledger.keep_witness();
        drop(ledger);

        fs::remove_dir_all(deleted).unwrap();
        let notes = Ledger::for_broker(&home).notes.into_values();
        assert_eq!(Vec::from_iter(notes), [Note::Anything(())]);
    }
}
