//! Reads one stream in order, through as many consumers as that takes.

use anyhow::{Result, ensure};
use async_nats::jetstream::stream::Stream;

use super::{
    attach::{self, Attachment},
    consumer::Fetched,
    feed::Feed,
};
use crate::store::nats::{names::Scope, queue::Task, sizing, streams};

pub(super) struct StreamReader<'a> {
    feed: &'a Feed,
    scope: Scope,
    /// `None` before the first consumer, and after one has failed.
    attachment: Option<Attachment>,
    /// Whether the present consumer has answered. The loss of such a consumer is no problem to
    /// report: a restart of its server or a long wait for the observer is enough to cause that.
    has_answered: bool,
    /// How much has been read since the stream's size was checked.
    unchecked_bytes: u64,
}

impl<'a> StreamReader<'a> {
    pub(super) fn new(feed: &'a Feed, scope: Scope) -> Self {
        Self {
            feed,
            scope,
            attachment: None,
            has_answered: false,
            unchecked_bytes: 0,
        }
    }

    /// Feeds messages until the stream has no more for now, and returns the stream as it is then.
    /// Returns `None` if the stream does not exist.
    pub(super) async fn read_to_end(&mut self) -> Result<Option<Stream>> {
        let queue = &self.feed.queue;
        loop {
            let mut attachment = match self.attachment.take() {
                Some(attachment) => attachment,
                None => {
                    let Some(attachment) = attach::attach(queue, self.scope).await? else {
                        return Ok(None);
                    };
                    self.has_answered = false;
                    if self.scope == Scope::Queue {
                        queue.check_size.notify_one();
                    }
                    attachment
                }
            };
            match self.read_through(&mut attachment).await {
                Ok(stream) => {
                    self.attachment = Some(attachment);
                    return Ok(Some(stream));
                }
                Err(error) if self.has_answered => {
                    tracing::debug!("a consumer on NATS is replaced: {error:#}");
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn read_through(&mut self, attachment: &mut Attachment) -> Result<Stream> {
        let connection = &self.feed.queue.connection;
        // The number at which the last pull ended, although the stream has that message.
        let mut stalled_at = None;
        loop {
            if let Some(fetched) = attachment.consumer.next(connection).await? {
                self.handle_message(attachment, fetched).await?;
                continue;
            }

            let jetstream = connection.jetstream().await;
            let stream = attach::find_again(&jetstream, &attachment.stream).await?;
            let last = stream.cached_info().state.last_sequence;
            let cursor = &attachment.cursor;
            ensure!(
                !cursor.progress().is_beyond(last),
                "its stream has lost its newest messages"
            );
            cursor.progress().handle_end(last);
            // If everything has expired, no later message comes to reveal that.
            let next = self.pass_expired(attachment, last + 1).await?;
            if next > last {
                self.note_answer();
                self.feed.owed_gap(cursor).await?;
                return Ok(stream);
            }
            // One stall proves nothing: a message may have come just after the pull ended.
            ensure!(stalled_at != Some(next), "its consumer brings no messages");
            stalled_at = Some(next);
        }
    }

    async fn handle_message(&mut self, attachment: &Attachment, fetched: Fetched) -> Result<()> {
        let cursor = &attachment.cursor;
        let number = fetched.stamp.number;
        cursor.progress().handle_read(fetched.stamp);
        let last = number.saturating_add(fetched.later);
        cursor.progress().handle_end(last);

        self.unchecked_bytes += fetched.payload.len() as u64;
        if self.unchecked_bytes >= sizing::CHECK_EVERY_BYTES {
            self.unchecked_bytes = 0;
            self.feed.queue.check_size.notify_one();
        }

        self.feed.owed_gap(cursor).await?;
        let next = self.pass_expired(attachment, number).await?;
        ensure!(next >= number, "its consumer has left out a message");
        // A message before the cursor has come through an earlier consumer.
        if next == number {
            self.note_answer();
            self.feed.message(cursor, fetched).await?;
        }
        Ok(())
    }

    /// Passes the messages from the cursor on that the stream no longer has, but none from `end`
    /// on. Returns where the cursor stands then.
    async fn pass_expired(&self, attachment: &Attachment, end: u64) -> Result<u64> {
        let next = attachment.cursor.progress().next();
        if next >= end {
            return Ok(next);
        }
        // The consumer may be on a server that is behind, so only the stream's leader is believed.
        let first_kept = streams::first_message(&attachment.stream, ">", next).await?;
        let end = first_kept.map_or(end, |message| message.sequence.clamp(next, end));
        let cursor = &attachment.cursor;
        self.feed.expired(cursor, self.scope, end).await?;
        Ok(end)
    }

    fn note_answer(&mut self) {
        if !self.has_answered {
            self.has_answered = true;
            self.feed.queue.note_success(Task::Read(self.scope));
        }
    }
}
