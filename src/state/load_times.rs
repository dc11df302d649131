//! When some of the past loads were over. `history_retention` needs that, and a user may delete the rows of
//! `LoadWindowControl` that would tell.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::Time;

/// This many times are kept for one period of retention. So without the rows of `LoadWindowControl`, a version stays up
/// to a tenth longer than it has to.
const TIMES_IN_A_PERIOD: i32 = 10;

/// Each is a load, and a time by which it had ended. The oldest comes first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LoadTimes(Vec<(i64, Time)>);

impl LoadTimes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Records that `load` has ended by `now`. Returns the last load that has become older than `retention`.
    pub fn expire(&mut self, load: i64, now: Time, retention: TimeDelta) -> Option<i64> {
        let expired = self.0.iter().take_while(|&&(_, ended)| now - ended > retention).count();
        let last_expired = self.0.drain(..expired).next_back().map(|(load, _)| load);
        if self.0.last().is_none_or(|&(_, ended)| now - ended >= retention / TIMES_IN_A_PERIOD) {
            self.0.push((load, now));
        }
        last_expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_load_expires_early_and_each_expires_soon() {
        let mut rng = fastrand::Rng::with_seed(9);
        let retention = TimeDelta::hours(100);
        let mut times = LoadTimes::default();
        let mut ends = vec![Time::UNIX_EPOCH];
        let mut expired = 0;
        for load in 1..3000 {
            let now = ends[load - 1] + TimeDelta::minutes(rng.i64(1..120));
            ends.push(now);
            if let Some(through) = times.expire(load as i64, now, retention) {
                expired = through as usize;
                assert!(now - ends[expired] > retention);
            }
            assert!(
                now - ends[expired + 1] < retention + TimeDelta::hours(14),
                "load {} is kept too long",
                expired + 1
            );
            assert!(times.0.len() <= 11);
        }
    }
}
