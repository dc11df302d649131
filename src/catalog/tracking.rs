//! Change Tracking, as far as the catalog shows it.

use anyhow::Result;
use serde::Deserialize;

use super::views::TRACKED_TABLES;
use crate::server::Server;

/// A table's row in `sys.change_tracking_tables`, and whether this login may read its changes.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Tracking {
    pub(super) object_id: i64,
    begin_version: Option<i64>,
    min_valid_version: Option<i64>,
    may_read: Option<bool>,
}

impl Tracking {
    pub async fn read(server: &Server, object_id: i64) -> Result<Option<Self>> {
        Ok(server.connect().await?.records(format!("{TRACKED_TABLES} WHERE c.object_id = {object_id}")).await?.pop())
    }

    /// A transaction draws its version when it commits, so no lower one can still appear.
    pub async fn current_version(server: &Server) -> Result<Option<i64>> {
        Ok(server.connect().await?.value("SELECT CHANGE_TRACKING_CURRENT_VERSION()").await?)
    }

    pub fn may_be_read(self) -> bool {
        self.may_read == Some(true)
    }

    /// Returns the reason if some changes after `version` may not be on record. The server would list the remaining
    /// changes with no sign that any are missing.
    pub fn gap_after(self, version: i64, current: Option<i64>) -> Option<&'static str> {
        if current < Some(version) {
            Some("its change tracking has started over")
        } else if self.begin_version.is_none_or(|begin| begin >= version) {
            // Neither truncating nor switching tracking on draws a new version. So if either happened after the
            // watermark, `begin_version` can still equal the watermark.
            Some("it may have been truncated, or its change tracking switched on anew, since the last run")
        } else if self.min_valid_version.is_none_or(|lowest| lowest > version) {
            Some("changes since the last run have passed the retention of its change tracking")
        } else {
            None
        }
    }
}
