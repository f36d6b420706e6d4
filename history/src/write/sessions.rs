//! Keeps the row of each session up to date, so that a list of sessions reads no event.

use hookwire_proto::wire;
use rusqlite::{Transaction, params};

use super::Placed;
use crate::{columns, error::Result, text::text_field};

const MAX_TITLE_BYTES: usize = 300;

/// Counts an event for the session called `name`, and returns the session's id. An empty name
/// stands for no session.
pub(super) fn note(transaction: &Transaction, placed: &Placed, name: &str) -> Result<Option<i64>> {
    if name.is_empty() {
        return Ok(None);
    }
    let event = placed.event;
    let id = find_or_add(transaction, placed, name)?;
    let is_turn = event.hook == "pre_llm_call";
    let is_block = event.decision.as_ref().is_some_and(|it| it.is_block());
    transaction
        .prepare_cached(
            "UPDATE sessions SET first = min(first, ?2), last = max(last, ?2), turns = turns + ?3,
                 tool_calls = tool_calls + ?4, blocks = blocks + ?5
             WHERE id = ?1",
        )?
        .execute(params![
            id,
            placed.position,
            is_turn,
            event.hook == "pre_tool_call",
            is_block
        ])?;

    if event.hook == "subagent_start" {
        let child = columns::name(&text_field(event, "child_session_id"));
        if !child.is_empty() && child != name {
            adopt(transaction, find_or_add(transaction, placed, &child)?, name)?;
        }
    } else if !event.parent_session_id.is_empty() && event.parent_session_id != name {
        adopt(transaction, id, &columns::name(&event.parent_session_id))?;
    }
    if is_turn {
        note_turn(transaction, placed, id)?;
    }
    Ok(Some(id))
}

fn find_or_add(transaction: &Transaction, placed: &Placed, name: &str) -> Result<i64> {
    let key = params![placed.profile, name];
    let sql = "SELECT id FROM sessions WHERE profile = ? AND name = ?";
    if let Some(found) = transaction.prepare_cached(sql)?.query(key)?.next()? {
        return Ok(found.get(0)?);
    }
    let sql = "INSERT INTO sessions (profile, name, first, last) VALUES (?1, ?2, ?3, ?3)";
    let values = params![placed.profile, name, placed.position];
    Ok(transaction.prepare_cached(sql)?.insert(values)?)
}

/// A subagent has no sender of its own, so its requests count for its parent's.
fn adopt(transaction: &Transaction, child: i64, parent: &str) -> Result<()> {
    transaction
        .prepare_cached(
            "UPDATE sessions AS child SET parent = ?2, sender = coalesce(
                 (SELECT sender FROM sessions WHERE name = ?2 AND profile = child.profile), sender)
             WHERE id = ?1 AND parent = ''",
        )?
        .execute(params![child, parent])?;
    Ok(())
}

fn note_turn(transaction: &Transaction, placed: &Placed, session: i64) -> Result<()> {
    let text = |name| text_field(placed.event, name);
    transaction
        .prepare_cached(
            "UPDATE sessions SET platform = ?3, title = iif(title = '', ?4, title),
                 sender = iif(?2 = '' AND parent != '', sender, ?2)
             WHERE id = ?1",
        )?
        .execute(params![
            session,
            columns::name(&text("sender_id")),
            columns::name(&text("platform")),
            wire::cut(text("user_message"), MAX_TITLE_BYTES)
        ])?;
    Ok(())
}
