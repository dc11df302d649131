//! A database for each tenant, all in one job.

use std::sync::Arc;

use anyhow::{Result, ensure};
use stagecopy_kit::{Database, Link, Quality, Server};

use crate::{
    bench::{Bench, Job},
    measure::{Cost, print_row},
    tables::small_tables,
};

const TABLES: u64 = 10;

/// Returns the tenants, and the job that copies them all into shared tables.
fn tenants(server: &Arc<Server>, count: u64, target: &Database) -> (Vec<Database>, Job) {
    let tenants: Vec<_> = (0..count).map(|i| server.database_named(format!("{}_shop{i}", target.name))).collect();
    tenants.iter().for_each(|tenant| small_tables(tenant, TABLES));
    (tenants, Job::of_databases(server, &format!("{}_shop*", target.name), target, ""))
}

fn check(target: &Database, tenants: u64) -> Result<()> {
    ensure!((0..TABLES).all(|i| target.count(&format!("T{i}")) as u64 == 20 * tenants), "a shared table is not equal");
    Ok(())
}

impl Bench {
    /// This runs on two sandboxes, since a database of Babelfish takes seconds to create.
    pub fn many_databases(&self, count: u64) -> Result<()> {
        let servers = [Server::sandbox(), Server::sandbox()];
        let target = servers[1].database();
        let (_tenants, mut job) = tenants(&servers[0], count, &target);
        let links = servers.each_ref().map(|server| Link::to(server, Quality::default()));
        job.connections.iter_mut().zip(&links).for_each(|(connection, link)| *connection += &link.detour());
        let name = format!("{count} databases of {TABLES} tables, sandbox");
        print_row(&name, "first load", &[self.run(&job)?.0], "");
        let (costs, report) = self.repeat(&self.binary, &job, |_| ())?;
        check(&target, count)?;
        // A link learns late that a connection has been closed, so it may count one or two too many.
        let [source, target] = links.each_ref().map(|link| link.connections().1);
        let result = format!("{} requests; at most {source} and {target} connections", report["requests"]);
        print_row(&name, "nothing changed", &costs, &result);
        Ok(())
    }

    pub fn one_job_against_many(&self, count: u64) -> Result<()> {
        let (shared, of_jobs) = (self.server.database(), self.server.database());
        let (tenants, many_databases) = tenants(&self.server, count, &shared);
        let one_by_one = || {
            tenants.iter().enumerate().try_fold(Cost::default(), |cost, (i, tenant)| {
                let settings = format!("constants = {{ Tenant = '{}' }}\n[job]\ncontrol_table = 'Job{i}'", tenant.name);
                anyhow::Ok(cost.then(self.run(&self.job(tenant, &of_jobs, &settings))?.0))
            })
        };
        let turns = (0..=self.runs).map(|_| Ok((self.run(&many_databases)?.0, one_by_one()?)));
        let (together, apart): (Vec<_>, Vec<_>) = turns.collect::<Result<_>>()?;
        check(&shared, count).and(check(&of_jobs, count))?;
        for (how, costs) in [("one job", together), ("a job for each, in turn", apart)] {
            for (what, costs) in [("first load", &costs[..1]), ("nothing changed", &costs[1..])] {
                print_row(&format!("{count} databases of {TABLES} tables"), &format!("{how}, {what}"), costs, "");
            }
        }
        Ok(())
    }
}
