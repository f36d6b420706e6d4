//! Notes the tokens and the cost of each answered model request.

use hookwire_proto::v1::Event;
use rusqlite::{Row, Transaction, params};
use serde_json::Value;

use super::{Placed, Writer};
use crate::{
    columns::{self, COST_UNITS_PER_DOLLAR, digest},
    database::begin_writing,
    error::Result,
    text::{field, text_field},
};

/// A request's tokens as Hermes counts them: input leaves out cached tokens.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Tokens {
    pub input: u32,
    pub output: u32,
    pub cache_read: u32,
    pub cache_write: u32,
}

/// Says what requests cost, in US dollars.
pub trait Pricing {
    /// Prices the request that `event` reports.
    fn cost(&self, event: &Event, tokens: Tokens) -> Option<f64>;

    /// Prices a stored request whose model had no price at the time.
    fn later_cost(&self, model: &str, tokens: Tokens) -> Option<f64>;
}

impl Tokens {
    fn of(usage: &Value) -> Self {
        // The cast takes what is no count, such as a negative number, to the nearest one that is.
        let count = |name| usage[name].as_f64().unwrap_or_default() as u32;
        Self {
            input: count("input_tokens"),
            output: count("output_tokens"),
            cache_read: count("cache_read_tokens"),
            cache_write: count("cache_write_tokens"),
        }
    }
}

pub(super) fn note(
    transaction: &Transaction,
    placed: &Placed,
    session: Option<i64>,
    pricing: &dyn Pricing,
) -> Result<()> {
    let event = placed.event;
    let usage = match event.hook.as_str() {
        "post_api_request" => field(event, "usage"),
        // This hook also reports the requests that have failed, which have no usage.
        "post_auxiliary_call" => match field(event, "usage") {
            Value::Null => return Ok(()),
            usage => usage,
        },
        _ => return Ok(()),
    };
    let tokens = Tokens::of(&usage);
    let mut model = text_field(event, "model");
    if model.is_empty() {
        model = text_field(event, "response_model");
    }
    transaction
        .prepare_cached(
            "INSERT OR IGNORE INTO requests VALUES (?1, ?2, ?3, ?4,
                 coalesce(nullif(?5, ''), (SELECT sender FROM sessions WHERE id = ?3), ''),
                 ?6, ?7, ?8, ?9, ?10, ?11)",
        )?
        .execute(params![
            placed.position,
            placed.profile,
            session,
            columns::name(&model),
            columns::name(&text_field(event, "sender_id")),
            tokens.input,
            tokens.output,
            tokens.cache_read,
            tokens.cache_write,
            pricing.cost(event, tokens).map(in_units),
            identity(event),
        ])?;
    Ok(())
}

/// Returns `None` if the host has not said enough to tell the request from others.
fn identity(event: &Event) -> Option<[u8; 16]> {
    let [request, started_at, ended_at] =
        ["api_request_id", "started_at", "ended_at"].map(|name| text_field(event, name));
    let Event {
        profile,
        session_id,
        hook,
        ..
    } = event;
    let parts = [profile, session_id, hook, &request, &started_at, &ended_at];
    (!started_at.is_empty()).then(|| digest(&parts.map(String::as_str)))
}

fn in_units(dollars: f64) -> i64 {
    (dollars * COST_UNITS_PER_DOLLAR).round() as i64
}

impl Writer {
    /// Gives a cost to each stored request that has none, and whose model has a price now.
    pub fn price_earlier_requests(&mut self, pricing: &dyn Pricing) -> Result<()> {
        let transaction = begin_writing(&mut self.connection)?;
        let mut reading = transaction.prepare(
            "SELECT position, model, input_tokens, output_tokens, cache_read_tokens,
                 cache_write_tokens
             FROM requests WHERE cost IS NULL",
        )?;
        let mut unpriced = reading.query([])?;
        while let Some(request) = unpriced.next()? {
            let model: String = request.get(1)?;
            if let Some(cost) = pricing.later_cost(&model, stored_tokens(request)?) {
                transaction
                    .prepare_cached("UPDATE requests SET cost = ? WHERE position = ?")?
                    .execute([in_units(cost), request.get(0)?])?;
            }
        }
        drop(unpriced);
        drop(reading);
        Ok(transaction.commit()?)
    }
}

fn stored_tokens(request: &Row) -> Result<Tokens> {
    Ok(Tokens {
        input: request.get("input_tokens")?,
        output: request.get("output_tokens")?,
        cache_read: request.get("cache_read_tokens")?,
        cache_write: request.get("cache_write_tokens")?,
    })
}
