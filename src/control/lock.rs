//! One run at a time for each control table.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    server::{Connection, Server},
    sql::{ObjectName, Params},
};

#[derive(Debug, thiserror::Error)]
#[error("another run holds the lock on {0}; wait for it to end, or give this job its own control_table")]
pub struct Busy(String);

/// The lock is held until it is dropped, or until its connection is lost; then the token keeps the run harmless.
pub struct Lock {
    connection: Connection,
    is_claiming: bool,
}

impl Lock {
    /// The short wait gives the server time to notice a run that has just been killed.
    pub async fn acquire(target: &Server, table: &ObjectName) -> Result<Self> {
        let mut connection = target.connect().await?;
        connection.reserve();
        let taken = take(&mut connection, target, table, "Session", 1_000).await;
        taken.inspect_err(|_| connection.unreserve())?;
        Ok(Self { connection, is_claiming: false })
    }

    /// Says whether a run is going on. One that starts at this moment only has to wait for it.
    pub async fn is_taken(target: &Server, table: &ObjectName) -> Result<bool> {
        let mut connection = target.connect().await?;
        connection.reserve();
        match take(&mut connection, target, table, "Session", 0).await {
            Err(error) if error.is::<Busy>() => Ok(true),
            taken => taken.map(|()| false),
        }
    }

    /// A run holds the lock of this name while it is paused. No row has to be written, and no crash leaves it behind.
    pub fn of_pause(table: &ObjectName) -> ObjectName {
        table.sibling(format!("{} paused", table.name))
    }

    pub async fn is_held(&mut self) -> bool {
        self.connection.execute("SELECT 1").await.is_ok()
    }

    /// Waits until no other job in this database is taking on a target, and keeps it so.
    pub async fn begin_claiming(&mut self, target: &Server) -> Result<()> {
        if !self.is_claiming {
            take(&mut self.connection, target, &claims(), "Session", 600_000).await?;
            self.is_claiming = true;
        }
        Ok(())
    }

    pub async fn end_claiming(&mut self, target: &Server) {
        if std::mem::take(&mut self.is_claiming) {
            self.give_up(target, &claims()).await;
        }
    }

    /// Gives the lock up, and keeps its connection for the next round.
    pub async fn release(&mut self, target: &Server, table: &ObjectName) {
        self.end_claiming(target).await;
        self.give_up(target, table).await;
        self.connection.unreserve();
    }

    async fn give_up(&mut self, target: &Server, table: &ObjectName) {
        let mut params = Params::default();
        let text = format!(
            "EXEC sp_releaseapplock @Resource = {}, @LockOwner = 'Session';",
            params.bind(resource(target, table))
        );
        // If this fails, the connection is closed, and the lock goes with it.
        self.connection.execute(params.finish(text)).await.ok();
    }
}

fn claims() -> ObjectName {
    ObjectName::new("stagecopy", "new targets")
}

/// `owner` is `Session` or `Transaction`.
pub(super) async fn take(
    connection: &mut Connection,
    target: &Server,
    table: &ObjectName,
    owner: &str,
    wait_millis: u32,
) -> Result<()> {
    let mut params = Params::default();
    let text = format!(
        "DECLARE @result int;
         EXEC @result = sp_getapplock @Resource = {}, @LockMode = 'Exclusive', @LockOwner = '{owner}', @LockTimeout = {wait_millis};
         SELECT @result;",
        params.bind(resource(target, table))
    );
    match connection.value::<i64>(params.finish(text)).await? {
        0.. => Ok(()),
        _ => Err(Busy(table.to_string()).into()),
    }
}

/// It is a hash, because only a resource's first 255 characters count.
fn resource(target: &Server, table: &ObjectName) -> String {
    let name = format!("{}.{}", target.endpoint().database, table.quoted()).to_lowercase();
    format!("stagecopy:{:032x}", xxh3_128(name.as_bytes()))
}
