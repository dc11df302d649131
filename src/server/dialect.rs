//! Where a server needs another spelling than SQL Server's. Only Babelfish, a test server, does.

use crate::sql::{ColumnDef, ForeignKey, ObjectName, RowHash, ddl};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dialect {
    babelfish: bool,
}

impl Dialect {
    pub(super) fn of_version(version: &str) -> Self {
        Self { babelfish: version.contains("Babelfish") }
    }

    /// Returns SQL Server's number for an error. Babelfish has one number of its own for all errors that it does not
    /// translate.
    pub(super) fn error_code(code: u32, message: &str) -> u32 {
        match code {
            33_557_097 if message.contains("due to lock timeout") => 1222,
            33_557_097 if message.starts_with("relation") && message.ends_with("does not exist") => 208,
            _ => code,
        }
    }

    /// Says whether a bulk load checks foreign keys and fires triggers when asked to.
    pub fn bulk_load_checks(self) -> bool {
        !self.babelfish
    }

    /// Says whether times keep their scale and their last digit in a bulk load.
    pub fn bulk_loads_times(self) -> bool {
        !self.babelfish
    }

    /// Says whether a negative `smallmoney` keeps its sign in a bulk load.
    pub fn bulk_loads_smallmoney(self) -> bool {
        !self.babelfish
    }

    /// Says whether an empty `ntext` stays empty in a bulk load. Babelfish makes it NULL.
    pub fn bulk_loads_empty_ntext(self) -> bool {
        !self.babelfish
    }

    pub fn casts_text_to_bytes(self) -> bool {
        !self.babelfish
    }

    pub fn has_table_samples(self) -> bool {
        !self.babelfish
    }

    /// Says whether the server counts the CPU time and the reads of a session.
    pub(super) fn meters_sessions(self) -> bool {
        !self.babelfish
    }

    pub fn takes_order_hint(self) -> bool {
        !self.babelfish
    }

    /// Says whether one `UPDATE` can swap two values of a unique index.
    pub fn swaps_unique_values(self) -> bool {
        !self.babelfish
    }

    /// Says whether the server has security policies, Change Tracking, and builds that pause.
    pub fn has_policies_and_tracking(self) -> bool {
        !self.babelfish
    }

    /// Says whether the server hides parts of its catalog from a login that lacks a permission, such as VIEW
    /// DEFINITION.
    pub fn hides_definitions(self) -> bool {
        !self.babelfish
    }

    pub(super) fn has_recovery_forks(self) -> bool {
        !self.babelfish
    }

    pub fn alters_nullability(self) -> bool {
        !self.babelfish
    }

    /// Babelfish has a type of its own for what `HASHBYTES` returns.
    pub fn type_of_expression(self, name: &str) -> &str {
        if self.babelfish && name == "bbf_varbinary" { "varbinary" } else { name }
    }

    /// The scale of a computed number. Babelfish says (38, 38) where it does not know it.
    pub fn scale_of_expression(self, precision: u8, scale: u8) -> u8 {
        if self.babelfish && (precision, scale) == (38, 38) { 8 } else { scale }
    }

    /// Says whether a column can change under a view, which the catalog then describes wrongly.
    pub fn has_stale_views(self) -> bool {
        !self.babelfish
    }

    /// Says whether many row locks turn into a table lock.
    pub fn escalates_locks(self) -> bool {
        !self.babelfish
    }

    /// Says whether the catalog knows how many rows a table has now, and which columns are padded.
    pub fn has_exact_catalog(self) -> bool {
        !self.babelfish
    }

    pub fn row_hash(self) -> RowHash {
        if self.babelfish { RowHash::PostgresText } else { RowHash::Sha256OfBytes }
    }

    /// The function that converts a value which a join compares with every row. Babelfish's `TRY_CAST` is a
    /// procedure, and would make the join thirty times slower.
    pub fn cast_in_a_join(self) -> &'static str {
        if self.babelfish { "CAST" } else { "TRY_CAST" }
    }

    /// The statements that give a view another query. `ALTER` keeps the permissions on it.
    pub fn alter_view(self, view: &ObjectName, query: &str) -> String {
        if self.binds_views() {
            ddl::drop_view(view) + &ddl::define_view("CREATE", view, query)
        } else {
            ddl::define_view("ALTER", view, query)
        }
    }

    /// Says whether a view is in the way of a change to its table.
    pub fn binds_views(self) -> bool {
        self.babelfish
    }

    /// Says whether the catalog has an index under the name that it was given, and with nothing added.
    pub fn keeps_index_names(self) -> bool {
        !self.babelfish
    }

    pub fn updates_statistics(self) -> bool {
        !self.babelfish
    }

    pub fn alter_column(self, table: &ObjectName, column: &ColumnDef) -> String {
        if self.babelfish { ddl::alter_type(table, column) } else { ddl::alter_column(table, column) }
    }

    /// The statements that switch a foreign key off, and on again with every row checked.
    pub fn disable_and_enable(self, key: &ForeignKey) -> (String, String) {
        if self.babelfish {
            (ddl::drop_constraint(&key.child, &key.name), ddl::add_foreign_key(key))
        } else {
            (ddl::disable_foreign_key(key), ddl::enable_foreign_key(key))
        }
    }

    /// The lowest rowversion that may be uncommitted, and the last one handed out.
    pub(super) fn rowversions(self) -> [&'static str; 2] {
        if self.babelfish {
            [
                "pg_catalog.txid_snapshot_xmin(pg_catalog.txid_current_snapshot())",
                "pg_catalog.txid_snapshot_xmax(pg_catalog.txid_current_snapshot())",
            ]
        } else {
            ["MIN_ACTIVE_ROWVERSION()", "@@DBTS"]
        }
    }

    /// This condition holds if the login may see the transactions of all logins.
    pub(super) fn may_see_transactions(self) -> &'static str {
        if self.babelfish {
            "CAST(pg_catalog.pg_has_role(CAST(pg_catalog.current_setting('session_authorization') AS name), \
             CAST('pg_read_all_stats' AS name), CAST('USAGE' AS text)) AS int) = 1"
        } else {
            // Edition 5 is Azure SQL Database. In its small tiers and in pools, only the role gives this right.
            "HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER STATE') = 1 OR HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER PERFORMANCE STATE') = 1 \
             OR CAST(SERVERPROPERTY('EngineEdition') AS int) = 5 AND (IS_SRVROLEMEMBER('##MS_ServerStateReader##') = 1 \
             OR HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DATABASE STATE') = 1)"
        }
    }

    /// Reads the session that blocks the session with this id. A login that may see only its own sessions gets no row.
    pub(super) fn blocker_of(self, session: i64) -> String {
        if self.babelfish {
            format!(
                "SELECT spid AS session_id, RTRIM(CAST(loginname AS nvarchar(128))) AS [login], RTRIM(CAST(hostname AS nvarchar(128))) AS host, \
                 RTRIM(CAST(program_name AS nvarchar(128))) AS program FROM sys.sysprocesses \
                 WHERE pg_catalog.array_position(pg_catalog.pg_blocking_pids({session}), CAST(spid AS int)) = 1"
            )
        } else {
            // A session with a parallel plan can wait for itself, which does not count. The blocker's id is negative
            // for a transaction that has lost its session.
            format!(
                "SELECT r.blocking_session_id AS session_id, s.login_name AS [login], s.host_name AS host, s.program_name AS program \
                 FROM sys.dm_exec_requests AS r LEFT JOIN sys.dm_exec_sessions AS s ON s.session_id = r.blocking_session_id \
                 WHERE r.session_id = {session} AND r.blocking_session_id NOT IN (0, {session})"
            )
        }
    }

    /// Reads the oldest user transaction that may write in this database.
    pub(super) fn oldest_transaction(self) -> &'static str {
        if self.babelfish {
            // Babelfish's `sys.dm_exec_sessions` leaves sessions out while others come and go. So the sessions of one
            // database are found by an advisory lock that they share.
            "SELECT TOP (1) CAST(a.xact_start AS datetime2) AS began, a.pid AS session_id FROM pg_catalog.pg_stat_activity AS a \
             JOIN pg_catalog.pg_locks AS l ON l.pid = a.pid AND l.objsubid = 3 \
             JOIN pg_catalog.pg_locks AS own ON own.pid = @@SPID AND own.objsubid = 3 AND own.objid = l.objid \
             WHERE a.pid <> @@SPID AND a.xact_start IS NOT NULL ORDER BY a.xact_start"
        } else {
            // Types 1 and 4 are read/write and distributed transactions. The transaction of a statement in autocommit
            // is listed with its request, and not with its session.
            "SELECT TOP (1) a.transaction_begin_time AS began, COALESCE(s.session_id, r.session_id) AS session_id \
             FROM sys.dm_tran_active_transactions AS a \
             JOIN sys.dm_tran_database_transactions AS d ON d.transaction_id = a.transaction_id \
             LEFT JOIN sys.dm_tran_session_transactions AS s ON s.transaction_id = a.transaction_id \
             LEFT JOIN sys.dm_exec_requests AS r ON r.transaction_id = a.transaction_id \
             WHERE d.database_id = DB_ID() AND (a.transaction_type = 4 \
             OR a.transaction_type = 1 AND COALESCE(s.session_id, r.session_id) <> @@SPID) \
             ORDER BY a.transaction_begin_time"
        }
    }
}
