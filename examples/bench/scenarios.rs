//! The benchmark's command line.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use stagecopy_kit::{Server, built_binary};
use tempfile::TempDir;

use crate::{
    bare,
    bench::Bench,
    contest::Contender,
    measure::Cost,
    tables::{BLOBS, ORDERS, VISITS, WIDE},
};

#[derive(Parser)]
struct Args {
    /// Orders; the wide table has a twentieth of this
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(100..80_000_000))]
    rows: u64,
    /// Runs for each median
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Rounds of the scenario `every`
    #[arg(long, default_value_t = 1_000)]
    rounds: u64,
    /// Only these scenarios
    #[arg(long, value_delimiter = ',')]
    only: Vec<Scenario>,
    /// Only these tables of the scenario `vendors`
    #[arg(long, value_delimiter = ',')]
    tables: Vec<String>,
    /// Another stagecopy, which the scenario `link` measures first
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// The bare loop runs as a process of its own: source database, target database, table
    #[arg(long, hide = true, num_args = 3)]
    bare: Vec<String>,
    /// A program to measure, with its arguments
    #[arg(hide = true, last = true)]
    measured: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    Visits,
    Null,
    Commands,
    Orders,
    Tenth,
    Wide,
    Blobs,
    Vendors,
    Quiet,
    Compare,
    Link,
    Tracking,
    Deletes,
    View,
    Planning,
    Published,
    Databases,
    Jobs,
    Every,
}

pub fn main() -> Result<()> {
    use Contender::*;
    let args = Args::parse();
    if let [program, args @ ..] = args.measured.as_slice() {
        return Cost::print_of(program, args);
    }
    let connection =
        std::env::var("STAGECOPY_TEST_SERVER").context("set STAGECOPY_TEST_SERVER to a server's connection string")?;
    if let [source, target, table] = args.bare.as_slice() {
        return bare::copy(&connection, source, target, table);
    }
    let bench =
        Bench { server: Server::from_env(), binary: built_binary(true), folder: TempDir::new()?, runs: args.runs };
    println!("{:?}, medians of {} runs\n", bench.server.kind, args.runs);
    println!(
        "| table | what | wall time | client CPU | server CPU | peak memory | result |\n|---|---|--:|--:|--:|--:|---|"
    );
    for scenario in
        Scenario::value_variants().iter().filter(|scenario| args.only.is_empty() || args.only.contains(scenario))
    {
        match scenario {
            Scenario::Visits => {
                bench.contest(&VISITS, args.rows, &[FirstLoad, Increment, IncrementWithFewKeys, ForAWarehouse, Freebcp])
            }
            Scenario::Null => bench.ceiling(args.rows)?,
            Scenario::Commands => bench.commands(args.rows)?,
            Scenario::Orders => {
                bench.contest(&ORDERS, args.rows, &[FirstLoad, Increment, Freebcp, BareLoop, InsertSelect])
            }
            Scenario::Tenth => bench.contest(&ORDERS, args.rows / 10, &[FirstLoad]),
            Scenario::Wide => bench.contest(&WIDE, args.rows / 20, &[FirstLoad, Freebcp, BareLoop, InsertSelect]),
            Scenario::Blobs => bench.contest(&BLOBS, 200, &[FirstLoad]),
            Scenario::Vendors => bench.vendors(args.rows, &args.tables)?,
            Scenario::Quiet => [30, 300].into_iter().try_for_each(|tables| bench.quiet(tables))?,
            Scenario::Compare => bench.compare(args.rows * 3 / 20)?,
            Scenario::Link => bench.link(args.rows, args.baseline.as_deref())?,
            Scenario::Tracking => [10_000, 100_000].into_iter().try_for_each(|rows| bench.tracking(rows))?,
            Scenario::Deletes => bench.deletes()?,
            Scenario::View => [30_000, 300_000].into_iter().try_for_each(|rows| bench.numbered_view(rows))?,
            Scenario::Planning => [1_000, 10_000].into_iter().try_for_each(|tables| bench.planning(tables))?,
            Scenario::Published => [1, 20].into_iter().try_for_each(|tenants| bench.views(args.rows, tenants))?,
            Scenario::Databases => {
                [100, 1_000].into_iter().try_for_each(|databases| bench.many_databases(databases))?
            }
            Scenario::Jobs => bench.one_job_against_many(20)?,
            Scenario::Every => bench.rounds(args.rows / 20, args.rounds)?,
        }
    }
    Ok(())
}
