//! `run --every`: one run after the other, on the same connections.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::{request::RunRequest, visits};
use crate::{
    job::Job,
    problem::Code,
    report::{Report, SeenMessage},
    server::Error,
    steps::{LastRound, Options},
    survey::Servers,
};

/// Runs until a signal comes. `tell` gets the first round, and each that has something new to say.
pub async fn run_rounds(
    job: &Job,
    options: &Options,
    period: Duration,
    stop: &CancellationToken,
    tell: impl Fn(Result<Report>),
) -> Result<()> {
    let mut job = job.clone();
    let mut ticks = interval(period);
    job.limits.round = Some(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let servers = Servers::new(&job);
    let mut last = LastRound::default();
    let mut is_first = true;
    while stop.run_until_cancelled(ticks.tick()).await.is_some() {
        let options = Options { last_round: Some(Arc::new(last.clone())), ..options.clone() };
        options.terminal.begin("connecting");
        let result = Box::pin(visits::run(RunRequest::new(&job, &options, stop), &servers)).await;
        options.terminal.end();
        let (is_news, seen_messages) = match &result {
            _ if stop.is_cancelled() => break,
            Ok(report) => (report.is_news(&last.seen_messages), report.seen_messages()),
            Err(error) if Code::of(error) == Code::JobBusy => {
                tracing::debug!("this round is skipped: {error}");
                continue;
            }
            // Whoever starts the command has to learn of a wrong file or password. In later rounds the cause may pass.
            Err(error) if is_first && may_be_a_mistake(error) => return result.map(drop),
            Err(error) => {
                let seen_messages = [SeenMessage::of_run(error)].into();
                (seen_messages != last.seen_messages, seen_messages)
            }
        };
        let load = result.as_ref().ok().and_then(|report| Some(report.run.as_ref()?.load_id));
        last.seen_messages = seen_messages;
        if !is_news && load.is_some() {
            last.quiet_load = load;
        }
        if is_first || is_news {
            tell(result);
        }
        is_first = false;
    }
    Ok(())
}

fn may_be_a_mistake(error: &anyhow::Error) -> bool {
    Code::of(error).is_bad_input() || matches!(error.downcast_ref(), Some(Error::Connect { .. }))
}
