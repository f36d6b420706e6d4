//! Sends the spans that wait in the store.

use std::{sync::Arc, time::Duration};

use hookwire_sdk::Result;

use super::{Fate, Worker};
use crate::tracer::export::{state::Destination, store::SendingLock};

/// The first `count` stored spans, which must not be sent again.
#[derive(Clone)]
pub(super) struct Settled {
    count: usize,
    lock: Arc<SendingLock>,
}

impl Worker {
    pub(super) async fn send_from_disk(
        &mut self,
        destination: &Destination,
        limit: usize,
    ) -> Result<Fate> {
        self.remove_settled().await?;
        let dialect = self.dialect;
        let taking = self.store.run(move |store| {
            let Some(lock) = store.try_lock(dialect)? else {
                return Ok(None);
            };
            Ok(Some((store.first(dialect, limit, &lock)?, lock)))
        });
        let Some((batch, lock)) = taking.await? else {
            return Ok(Fate::Kept(Duration::ZERO));
        };

        let count = batch.len();
        let mut fate = Fate::Accepted;
        if count > 0 {
            fate = self.send(destination, batch).await;
        }
        if matches!(fate, Fate::Accepted | Fate::Dropped) {
            let lock = Arc::new(lock);
            self.settled = Some(Settled { count, lock });
            self.remove_settled().await?;
        }
        Ok(fate)
    }

    /// On a full disk even this may fail. Meanwhile, only the spans in memory are sent.
    async fn remove_settled(&mut self) -> Result<()> {
        let Some(Settled { count, lock }) = self.settled.clone() else {
            return Ok(());
        };
        let dialect = self.dialect;
        self.store
            .run(move |store| store.remove(dialect, count, &lock))
            .await?;
        self.settled = None;
        self.health.report_store(&self.store.path(), None);
        self.recount().await;
        Ok(())
    }

    pub(super) async fn recount(&self) {
        let (dialect, before) = (self.dialect, self.read(|state| state.on_disk));
        match self.store.run(move |store| store.count(dialect)).await {
            // A span that was stored meanwhile may be counted twice, but is never left out.
            Ok(counted) => self.state.send_modify(|state| {
                state.on_disk = state.on_disk - before + counted;
                self.health.set_busy(dialect, state.on_disk > 0);
            }),
            Err(error) => self.health.report_store(&self.store.path(), Some(error)),
        }
    }
}
