//! Finds the problem in any error. The modules below this one have error types of their own, which get a code here.

use super::{Code, Message, OutOfTime, Place, Problem, Refusal, Unaccepted, run};
use crate::{
    job::Invalid,
    server::{Error, UnfitQuery},
    sql::{Stuck, thrown},
};

impl Refusal {
    pub fn of(error: &anyhow::Error) -> Self {
        if let Some(refusal) = error.downcast_ref::<Self>() {
            return refusal.clone();
        }
        if let Some(unaccepted) = error.downcast_ref::<Unaccepted>() {
            return unaccepted.refusal();
        }
        match error.downcast_ref().and_then(Error::code) {
            Some(thrown::PLAN_IS_STALE) => return run::target_changed().into(),
            Some(thrown::TARGET_BUSY) => return run::target_busy().into(),
            _ => {}
        }
        // The facts are those of the whole chain: what was being done, what is wrong, and the server's own words.
        kind_of(error).with_facts(|_| format!("{error:#}")).into()
    }
}

impl Message {
    pub fn of(error: &anyhow::Error, place: &Place) -> Self {
        Refusal::of(error).message(place)
    }
}

impl Code {
    pub fn of(error: &anyhow::Error) -> Self {
        Refusal::of(error).0[0].code()
    }
}

/// Returns a problem with the error's code and remedies.
fn kind_of(error: &anyhow::Error) -> Problem {
    let of_server = error.downcast_ref::<Error>();
    // If the connection has broken, the advice for the work that was under way would not help.
    if let Some(cause) = of_server.filter(|cause| cause.code().is_none() || cause.is_transient() || cause.ends_run()) {
        return kind_of_server_error(cause);
    }
    if error.is::<OutOfTime>() {
        run::out_of_time()
    } else if let Some(problem) = error.downcast_ref::<Problem>() {
        problem.clone()
    } else if error.is::<Invalid>() {
        without_facts(Code::BadInput)
    } else if error.is::<UnfitQuery>() {
        without_facts(Code::BadSql)
    } else if error.is::<Stuck>() {
        without_facts(Code::BadKey)
    } else if let Some(cause) = of_server {
        kind_of_server_error(cause)
    } else {
        without_facts(Code::Other)
    }
}

/// [`Refusal::of`] fills in the facts, from the error's own words.
fn without_facts(code: Code) -> Problem {
    Problem::new(code, "")
}

fn kind_of_server_error(error: &Error) -> Problem {
    match error {
        Error::Connect { .. } => without_facts(Code::CannotConnect),
        Error::Lost(_) => {
            without_facts(Code::ConnectionLost).advise("Nothing is lost, and the next run goes on from here")
        }
        Error::Silent(_) => without_facts(Code::ServerSilent),
        Error::Undecodable => without_facts(Code::BadText),
        Error::SnapshotLost => without_facts(Code::SnapshotLost),
        Error::Driver(_) => without_facts(Code::Other),
        Error::Server { code, .. } => match *code {
            thrown::LOCK_LOST => without_facts(Code::LockLost),
            thrown::IDENTITY_DIFFERS => without_facts(Code::IdentityDiffers),
            thrown::LOADS_RESET => without_facts(Code::LoadsReset),
            _ if error.is_denial() => {
                without_facts(Code::MissingPermission).advise("The command `check` prints the grants that are missing")
            }
            _ if error.is_duplicate() => without_facts(Code::UniqueIndex),
            _ => without_facts(Code::ServerError),
        },
    }
}
