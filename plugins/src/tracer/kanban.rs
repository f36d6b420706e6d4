//! Links a kanban worker's turn to the turn that made its task.
//!
//! The worker is another process, and mostly of another profile, whose tracer is another process
//! too. So the tracers of one plugin share a folder, with a file for each task. A file's name is a
//! hash, and it holds only a `traceparent`, so nothing of a profile's events passes (promise P5).

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;

use super::{
    span::{Kind, Span, derive_id},
    traceparent::{Traceparent, hex},
};

/// The folder stands beside the profiles' data folders, and no profile can have its name.
const FOLDER: &str = ".kanban-tasks.v1";
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 3600);

/// The ids of the tasks that a tool call has made, by its result.
pub(super) fn tasks_made_by(tool: &str, result: &Value) -> Vec<String> {
    let ids = match tool {
        "kanban_create" => Vec::from_iter(result["task_id"].as_str()),
        // `hermes kanban create` prints "Created t_1a2b3c4d  (ready, …)".
        "terminal" => {
            let lines = result["output"].as_str().unwrap_or_default().lines();
            let made = lines.filter_map(|line| line.strip_prefix("Created ")?.split_once("  ("));
            made.map(|(id, _)| id)
                .filter(|id| id.starts_with("t_"))
                .take(100)
                .collect()
        }
        _ => Vec::new(),
    };
    ids.into_iter().map(str::to_owned).collect()
}

/// Notes the tasks that `spans` have made, and gives each worker's turn its link. Returns `None` if
/// there was nothing to do. An error is a warning for the operator.
pub(super) fn link(spans: &mut [Span], data_dir: &Path) -> Option<Result<(), String>> {
    let folder = data_dir.parent()?.join(FOLDER);
    let mut outcome = None;
    for span in spans {
        for task in &span.made_tasks {
            outcome = Some(note_maker(&folder, task, span));
        }
        if let (Kind::Turn, Some(Value::String(task))) =
            (&span.kind, span.metadata.get("kanban_task"))
        {
            outcome = Some(find_maker(&folder, task).map(|maker| span.link_to(maker)));
        }
    }
    Some(outcome?.map_err(|error| {
        let folder = folder.display();
        format!("it cannot link kanban tasks in {folder} ({error}); make that writable")
    }))
}

fn file_of(folder: &Path, task: &str) -> PathBuf {
    folder.join(hex(&derive_id::<16>(&[task.as_bytes()])))
}

fn note_maker(folder: &Path, task: &str, call: &Span) -> io::Result<()> {
    // Asking for the same task again gives the id of the first.
    if find_maker(folder, task)?.is_some() {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    let maker = Traceparent {
        trace_id: call.trace.id,
        span_id: call.parent.unwrap_or(call.id),
        is_sampled: true,
    };
    fs::write(file_of(folder, task), maker.to_string())?;

    for entry in fs::read_dir(folder)?.flatten() {
        let written = entry.metadata().and_then(|file| file.modified());
        if written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
            // Another profile's tracer may have removed the file just now.
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

/// Returns `None` for a task that no traced turn has made.
fn find_maker(folder: &Path, task: &str) -> io::Result<Option<Traceparent>> {
    match fs::read_to_string(file_of(folder, task)) {
        Ok(text) => Ok(Traceparent::parse(&text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
