//! Measures stagecopy beside its peers, on the server in `STAGECOPY_TEST_SERVER`:
//! `cargo run --release --example bench`

#[cfg(unix)]
mod bare;
#[cfg(unix)]
mod bench;
#[cfg(unix)]
mod contest;
#[cfg(unix)]
mod later_runs;
#[cfg(unix)]
mod many_databases;
#[cfg(unix)]
mod measure;
#[cfg(unix)]
mod null;
#[cfg(unix)]
mod rounds;
#[cfg(unix)]
mod scenarios;
#[cfg(unix)]
mod tables;
#[cfg(unix)]
mod vendors;
#[cfg(unix)]
mod views;

#[cfg(unix)]
fn main() -> anyhow::Result<()> {
    scenarios::main()
}

#[cfg(not(unix))]
fn main() -> anyhow::Result<()> {
    anyhow::bail!("the benchmark measures its processes with wait4, which needs Unix; the server can be anywhere")
}
