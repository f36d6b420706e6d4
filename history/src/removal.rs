//! Removes events from every table that has a part of them.

use rusqlite::{Params, Transaction};

use crate::error::Result;

/// Removes the events for which `condition`, which is SQL, holds. Returns how many there were.
pub(crate) fn remove_events(
    transaction: &Transaction,
    condition: &str,
    parameters: impl Params,
) -> Result<u64> {
    let sql =
        format!("DELETE FROM events WHERE {condition} RETURNING position, arrival, profile, bytes");
    let mut removing = transaction.prepare(&sql)?;
    let mut removed = removing.query(parameters)?;
    let execute = |sql, parameter: i64| transaction.prepare_cached(sql)?.execute([parameter]);
    let mut count = 0;
    while let Some(event) = removed.next()? {
        let (position, arrival) = (event.get(0)?, event.get(1)?);
        execute("DELETE FROM bodies WHERE arrival = ?", arrival)?;
        execute("DELETE FROM trigrams WHERE rowid = ?", position)?;
        execute("DELETE FROM requests WHERE position = ?", position)?;
        transaction
            .prepare_cached("UPDATE profiles SET bytes = bytes - ?2 WHERE id = ?1")?
            .execute([event.get::<_, i64>(2)?, event.get(3)?])?;
        count += 1;
    }
    Ok(count)
}
