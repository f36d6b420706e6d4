//! Follows a host's transcript, for the token counts that its hooks lack.
//!
//! A transcript is JSON lines that only grow. One response may take several lines, and may be
//! written again later, so each is counted once by its id. No host promises its format, so a line
//! that means nothing here is skipped.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use hashlink::LruCache;
use hookwire_hosts::agents::{Agent, ModelOutput};
use tokio::{task::spawn_blocking, time::timeout};

/// A tool call waits for the counts that a limit may need, but no longer than this.
const READ_LIMIT: Duration = Duration::from_secs(1);
/// A longer line holds a file or an image, and is skipped.
const MAX_LINE_BYTES: u64 = 32 << 20;
const REMEMBERED_IDS: usize = 4096;

pub(crate) struct Transcript {
    pub(crate) path: PathBuf,
    /// The start of the first line that has not been read.
    offset: u64,
    /// Responses before this time were copied from an earlier session.
    since: Option<SystemTime>,
    /// The last response, while more of it may come.
    pending: Option<ModelOutput>,
    /// The ids of the responses that have been counted.
    counted: LruCache<String, ()>,
    /// The ids of the tool calls that have been read.
    calls: LruCache<String, ()>,
}

impl Transcript {
    /// Follows the file from its start.
    pub(crate) fn whole(path: PathBuf) -> Self {
        Self {
            path,
            offset: 0,
            since: None,
            pending: None,
            counted: LruCache::new(REMEMBERED_IDS),
            calls: LruCache::new(REMEMBERED_IDS),
        }
    }

    /// Follows what is added from now on, since a resumed session's past has been counted.
    pub(crate) async fn from_now(path: PathBuf) -> Self {
        let mut transcript = Self::whole(path.clone());
        match off_thread(move || fs::metadata(path)).await {
            Ok(file) => transcript.offset = file.len(),
            // The host may yet fill a new file with the past of the session that it has forked.
            Err(_) => transcript.since = SystemTime::now().checked_sub(Duration::from_millis(1)),
        }
        transcript
    }

    /// Returns the responses that have been completed since the last call.
    pub(crate) async fn read(&mut self, agent: &'static dyn Agent) -> Result<Vec<ModelOutput>> {
        ensure!(self.path.is_absolute(), "the host names no transcript");
        let (path, offset) = (self.path.clone(), self.offset);
        let reading = off_thread(move || read_lines(&path, offset, agent)).await;
        let (pieces, offset) =
            reading.with_context(|| format!("cannot read {}", self.path.display()))?;
        self.offset = offset;

        let mut responses = Vec::new();
        for piece in pieces {
            if piece
                .time
                .zip(self.since)
                .is_some_and(|(at, since)| at < since)
            {
                continue;
            }
            for id in &piece.call_ids {
                self.calls.insert(id.clone(), ());
            }
            match &mut self.pending {
                Some(pending) if pending.id.is_empty() || pending.id == piece.id => {
                    pending.absorb(piece);
                }
                _ => {
                    responses.extend(self.take_pending());
                    self.pending = Some(piece);
                }
            }
        }
        if self.pending.as_ref().is_some_and(|it| it.is_complete) {
            responses.extend(self.take_pending());
        }
        Ok(responses)
    }

    /// Whether the transcript has been read as far as the tool call `id`.
    pub(crate) fn has_call(&self, id: &str) -> bool {
        self.calls.contains_key(id)
    }

    /// Returns the last response as it stands, unless it has no counts or has been returned before.
    pub(crate) fn take_pending(&mut self) -> Option<ModelOutput> {
        let response = self.pending.take().filter(|it| it.usage.is_some())?;
        let id = response.id.clone();
        (id.is_empty() || self.counted.insert(id, ()).is_none()).then_some(response)
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = timeout(READ_LIMIT, spawn_blocking(work)).await;
    Ok(outcome.context("the disk is too slow")???)
}

/// Returns what the whole lines from `offset` on say of responses, and where those lines end.
fn read_lines(path: &Path, offset: u64, agent: &dyn Agent) -> io::Result<(Vec<ModelOutput>, u64)> {
    let metadata = fs::metadata(path)?;
    // Opening a named pipe would wait for ever.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // A file that has shrunk has been written anew.
    let mut offset = if offset > metadata.len() { 0 } else { offset };
    let mut file = BufReader::new(File::open(path)?);
    file.seek(SeekFrom::Start(offset))?;

    let (mut pieces, mut line) = (Vec::new(), Vec::new());
    loop {
        line.clear();
        let length = (&mut file)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)? as u64;
        if !line.ends_with(b"\n") && length < MAX_LINE_BYTES {
            return Ok((pieces, offset));
        }
        offset += length;
        if let Ok(record) = serde_json::from_slice(&line) {
            pieces.extend(agent.model_output(&record));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use hookwire_hosts::agents::{CLAUDE_CODE, CODEX, Usage};
    use serde_json::{Value, json};
    use tempfile::NamedTempFile;

    use super::*;

    fn said(id: &str, output: u32, stop_reason: Value) -> String {
        let usage = json!({"input_tokens": 7, "output_tokens": output});
        let message = json!({"id": id, "usage": usage, "stop_reason": stop_reason});
        let time = "2020-01-01T00:00:00.000Z";
        format!(
            "{}\n",
            json!({"type": "assistant", "message": message, "timestamp": time})
        )
    }

    async fn outputs(transcript: &mut Transcript) -> Vec<u32> {
        let responses = transcript.read(CLAUDE_CODE).await.unwrap();
        responses
            .iter()
            .map(|it| it.usage.unwrap().output)
            .collect()
    }

    #[tokio::test]
    async fn a_response_counts_once_with_its_last_usage_wherever_the_file_is_cut() {
        let text = [
            said("a", 1, Value::Null),
            "not JSON\n".to_owned(),
            said("a", 40, json!("tool_use")),
            said("a", 40, json!("tool_use")),
            said("b", 9, Value::Null),
            said("c", 5, json!("end_turn")),
            said("a", 40, json!("tool_use")),
        ]
        .concat();
        for cut in 0..text.len() {
            let mut file = NamedTempFile::new().unwrap();
            let mut transcript = Transcript::whole(file.path().to_owned());
            let mut counted = Vec::new();
            for part in [&text[..cut], &text[cut..]] {
                file.write_all(part.as_bytes()).unwrap();
                counted.extend(outputs(&mut transcript).await);
            }
            assert_eq!(counted, [40, 9, 5], "cut at {cut}");
        }
    }

    #[tokio::test]
    async fn the_past_of_a_resumed_or_forked_session_is_not_counted_again() {
        let mut file = NamedTempFile::new().unwrap();
        write!(file, "{}", said("old", 1, json!("end_turn"))).unwrap();
        let mut resumed = Transcript::from_now(file.path().to_owned()).await;
        write!(file, "{}", said("new", 2, json!("end_turn"))).unwrap();
        assert_eq!(outputs(&mut resumed).await, [2]);

        let folder = tempfile::tempdir().unwrap();
        let mut forked = Transcript::from_now(folder.path().join("copy")).await;
        fs::copy(file.path(), &forked.path).unwrap();
        assert_eq!(outputs(&mut forked).await, [0; 0]);
    }

    #[tokio::test]
    async fn codexs_input_leaves_out_its_cached_tokens_and_its_running_totals() {
        let usage = json!({"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 8,
                           "cache_write_input_tokens": 10, "reasoning_output_tokens": 3});
        let mut file = NamedTempFile::new().unwrap();
        for line in [
            json!({"type": "response_item", "payload": {"type": "function_call"}}),
            json!({"type": "token_usage_record", "payload": {"response_id": "r", "usage": usage}}),
            json!({"type": "event_msg", "payload": {"type": "token_count", "usage": usage}}),
        ] {
            writeln!(file, "{line}").unwrap();
        }
        let mut transcript = Transcript::whole(file.path().to_owned());
        let responses = transcript.read(CODEX).await.unwrap();
        let wanted = Usage {
            input: 30,
            output: 8,
            cache_read: 60,
            cache_write: 10,
            reasoning: 3,
        };
        let found: Vec<_> = responses
            .iter()
            .map(|it| (it.usage, it.call_ids.len()))
            .collect();
        assert_eq!(found, [(Some(wanted), 1)]);
    }
}
