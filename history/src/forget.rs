//! Deletes a session or a profile for good.

use hookwire_proto::v1::{ForgetRequest, ForgetResponse, Selection};
use rusqlite::{Connection, Transaction, params};

use crate::{
    columns::{self, digest, position_at},
    database::begin_writing,
    error::{Error, Result},
    read::{History, Resolved},
    removal::remove_events,
};

/// Stands for every profile, or every session, among what has been forgotten.
const ANY: &str = "";

impl History {
    /// Deletes what `request` names, and writes the file anew without it. `now` is in nanoseconds
    /// since the Unix epoch: no earlier event of the same sessions or profiles is stored again.
    pub fn forget(&mut self, request: &ForgetRequest, now: i64) -> Result<ForgetResponse> {
        if request.profiles.is_empty() && request.session_id.is_empty() {
            return Err(Error::Invalid("name a session or a profile".to_owned()));
        }
        let selection = Selection {
            profiles: request.profiles.clone(),
            session_id: request.session_id.clone(),
            with_related: true,
            ..Selection::default()
        };
        let transaction = begin_writing(&mut self.connection)?;
        let resolved = Resolved::of(&transaction, &selection)?;
        let before = position_at(now);

        let mut response = ForgetResponse::default();
        match &resolved.sessions {
            Some(sessions) => {
                for &session in sessions {
                    response.events += forget_session(&transaction, session, before)?;
                    response.sessions += 1;
                }
            }
            None => {
                for name in &request.profiles {
                    forget_profile(&transaction, name, &mut response)?;
                }
            }
        }
        // What was named is noted even if nothing was found, since it may all be on its way.
        let is_found = response != ForgetResponse::default();
        let session = columns::name(&request.session_id);
        let any_profile = request.profiles.is_empty().then_some(ANY);
        for profile in request
            .profiles
            .iter()
            .map(String::as_str)
            .chain(any_profile)
        {
            response.is_known |=
                note_forgotten(&transaction, [profile, &session], before, is_found)?;
        }
        transaction.commit()?;
        // This is done even if nothing was deleted, because an earlier attempt may have failed here.
        overwrite(&self.connection).map_err(Error::NotOverwritten)?;
        Ok(response)
    }
}

/// Returns how many events the session had.
fn forget_session(transaction: &Transaction, session: i64, before: i64) -> Result<u64> {
    let (profile, name): (String, String) = transaction.query_row(
        "SELECT p.name, s.name FROM sessions s JOIN profiles p ON p.id = s.profile WHERE s.id = ?",
        [session],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?;
    note_forgotten(transaction, [&profile, &name], before, true)?;
    transaction.execute("DELETE FROM sessions WHERE id = ?", [session])?;
    remove_events(transaction, "session = ?", [session])
}

fn forget_profile(
    transaction: &Transaction,
    name: &str,
    response: &mut ForgetResponse,
) -> Result<()> {
    const OF_PROFILE: &str = "profile = (SELECT id FROM profiles WHERE name = ?)";
    let delete_from =
        |table| transaction.execute(&format!("DELETE FROM {table} WHERE {OF_PROFILE}"), [name]);
    response.events += remove_events(transaction, OF_PROFILE, [name])?;
    response.sessions += delete_from("sessions")? as u64;
    delete_from("gaps")?;
    transaction.execute("DELETE FROM profiles WHERE name = ?", [name])?;
    Ok(())
}

/// Notes a profile and a session as forgotten. Returns whether the history has ever had events of them.
pub(crate) fn note_forgotten(
    transaction: &Transaction,
    subject: [&str; 2],
    before: i64,
    is_known: bool,
) -> Result<bool> {
    let sql = "INSERT INTO forgotten VALUES (?1, ?2, ?3)
               ON CONFLICT DO UPDATE SET before = max(before, ?2), is_known = is_known OR ?3
               RETURNING is_known";
    let values = params![digest(&subject), before, is_known];
    Ok(transaction
        .prepare_cached(sql)?
        .query_row(values, |row| row.get(0))?)
}

/// Returns the position up to which the operator has had a session forgotten, or its profile.
pub(crate) fn forgotten_until(
    transaction: &Transaction,
    profile: &str,
    session: &str,
) -> Result<Option<i64>> {
    let subjects = [[profile, ANY], [profile, session], [ANY, session]];
    Ok(transaction
        .prepare_cached("SELECT max(before) FROM forgotten WHERE subject IN (?, ?, ?)")?
        .query_row(subjects.map(|it| digest(&it)), |row| row.get(0))?)
}

/// Deleted text stays in the index until that is merged, in the file's free room until that is used
/// again, and in the write-ahead log until that is emptied.
fn overwrite(connection: &Connection) -> std::result::Result<(), String> {
    let rewriting = "INSERT INTO trigrams (trigrams) VALUES ('optimize'); VACUUM";
    let is_log_in_use = connection.execute_batch(rewriting).and_then(|()| {
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))
    });
    match is_log_in_use {
        Ok(false) => Ok(()),
        Ok(true) => Err("another process is reading it".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}
