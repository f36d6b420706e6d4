//! Writes real files through the `jsonl` builtin.

use std::{fs, path::Path};

use hookwire_sdk::Harness;
use serde_json::{Value, json};

use super::*;

fn lines(path: &Path) -> Vec<Value> {
    fs::read_to_string(path)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

async fn files_after_twenty_events(config: Value) -> Vec<Vec<Value>> {
    let folder = tempfile::tempdir().unwrap();
    let harness = Harness::new(plugin())
        .data_dir(folder.path())
        .config(config);
    for n in 0..20 {
        harness
            .observe("on_session_start", json!({"n": n}))
            .await
            .unwrap();
    }
    let mut paths: Vec<_> = fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    assert!(
        paths
            .iter()
            .all(|path| path.metadata().unwrap().len() <= 300)
    );
    paths
        .iter()
        .map(|path| {
            lines(path)
                .iter()
                .map(|line| line["payload"]["n"].clone())
                .collect()
        })
        .collect()
}

#[tokio::test]
async fn rotation_keeps_every_line_whole_and_in_order() {
    let files = files_after_twenty_events(json!({"rotate_at": "300B"})).await;
    assert!(files.len() > 3);
    assert_eq!(files.concat(), (0..20).collect::<Vec<_>>());
}

#[tokio::test]
async fn keep_removes_the_oldest_files() {
    let files = files_after_twenty_events(json!({"rotate_at": 300, "keep": 2})).await;
    assert_eq!(files.len(), 3);
    assert_eq!(files.concat(), (12..20).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_torn_line_is_removed_and_a_whole_one_is_kept() {
    for (left, kept) in [
        ("{\"hook\":\"a\"}\n{\"hook\":\"b\",\"pay", 1),
        ("{\"hook\":\"a\"}", 1),
        ("{\"ho", 0),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events.jsonl");
        fs::write(&path, left).unwrap();
        Harness::new(plugin())
            .data_dir(folder.path())
            .gap("queue_full", Some(3))
            .await
            .unwrap();
        let lines = lines(&path);
        assert_eq!(
            (lines.len(), &lines[kept]["gap"]["count"]),
            (kept + 1, &json!(3)),
            "{left}"
        );
    }
}

async fn observe(harness: &Harness, n: u32) -> Result<()> {
    harness.observe("on_session_start", json!({"n": n})).await
}

#[tokio::test]
async fn an_unwritable_file_gives_a_retry_and_a_missing_one_is_made_again() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("audit/work");
    let path = folder.join("events.jsonl");
    let harness = Harness::new(plugin()).data_dir(&folder);
    observe(&harness, 1).await.unwrap();

    fs::remove_dir_all(&folder).unwrap();
    fs::write(&folder, "in the way").unwrap();
    assert!(observe(&harness, 2).await.unwrap_err().is::<Retry>());
    assert!(harness.gap("poison", None).await.unwrap_err().is::<Retry>());
    assert!(harness.problem().unwrap().contains("cannot write"));

    fs::remove_dir_all(home.path().join("audit")).unwrap();
    observe(&harness, 2).await.unwrap();
    assert_eq!((lines(&path).len(), harness.problem()), (1, None));
}

#[tokio::test(start_paused = true)]
async fn a_hanging_file_gives_a_retry_and_holds_up_no_other_profile() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("events.jsonl");
    let locked = fs::File::create(&path).unwrap();
    locked.lock().unwrap();
    let plugin = plugin();
    let hanging = Harness::new(plugin.clone()).data_dir(folder.path());
    let other = Harness::new(plugin)
        .profile("other")
        .data_dir(folder.path().join("other"));

    let (observed, ()) = tokio::join!(biased; observe(&hanging, 1), async {
        observe(&other, 1).await.unwrap();
        tokio::time::advance(writer::PATIENCE * 2).await;
    });
    assert!(observed.unwrap_err().is::<Retry>());
    assert!(observe(&hanging, 2).await.unwrap_err().is::<Retry>());
    assert!(hanging.problem().unwrap().contains("a write has taken"));

    // The paused clock moves on only when the blocking thread has ended.
    drop(locked);
    tokio::time::sleep(writer::PATIENCE).await;
    for n in [2, 1] {
        observe(&hanging, n).await.unwrap();
    }
    let written: Vec<Value> = lines(&path)
        .iter()
        .map(|line| line["payload"]["n"].clone())
        .collect();
    assert_eq!(
        (written, hanging.problem()),
        (vec![json!(1), json!(2)], None)
    );
}
