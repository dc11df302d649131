//! Signals, kills, rival runs and servers that misbehave.

use std::{
    net::{TcpStream, ToSocketAddrs},
    process::Child,
    time::Duration,
};

use socket2::{Domain, Socket, Type};
use stagecopy_sandbox::Fault;

use crate::{
    commands::job_file::is_windows_build,
    lab::{Lab, Outcome, Output, Skip, WINDOW_ONLY, wait_until},
};

tests![
    a_change_during_a_killed_first_load,
    kills_leave_no_duplicate_in_a_heap,
    ctrl_c_stops_cleanly,
    sigterm_stops_cleanly,
    ctrl_break_and_a_closed_console_stop_cleanly,
    a_second_run_finds_the_lock_taken,
    a_run_that_lost_its_rows_writes_no_more,
    a_silent_server_cannot_hold_the_lock,
    a_silent_address_does_not_hide_one_that_answers,
    no_write_passes_the_fence_after_a_takeover,
    no_conflict_is_resolved_after_a_takeover,
    no_position_is_saved_after_a_takeover,
];

const ROWS: i64 = 3000;

/// A first load of many small commits, once at least `rows` of them have landed.
fn load_under_way(lab: &Lab, rows: i64) -> Child {
    lab.all_tables(&format!("{WINDOW_ONLY}overlap = '0s'\n[job]\nbatch_rows = 1\nworkers = 2"));
    let run = lab.command(&["run", "--json"]).spawn().unwrap();
    wait_until(|| lab.target.count("T") >= rows);
    lab.all_tables(&format!("{WINDOW_ONLY}overlap = '0s'"));
    run
}

pub fn kill(mut run: Child) {
    run.kill().unwrap();
    run.wait().unwrap();
}

pub fn need_signals() -> Outcome {
    if cfg!(unix) { Ok(()) } else { Err(Skip("signals need Unix".to_owned())) }
}

pub fn signal(run: &Child, name: &str) {
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", run.id())])
            .status()
            .unwrap()
            .success()
    );
}

/// A console delivers its events by starting `CtrlRoutine` in a process. The tests may have no console, and do the same.
#[cfg(windows)]
fn console_event(run: &Child, event: usize) {
    use std::os::windows::io::{AsRawHandle, RawHandle};

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleA(name: *const i8) -> RawHandle;
        fn GetProcAddress(module: RawHandle, name: *const i8) -> usize;
        fn CreateRemoteThread(of: RawHandle, _: usize, _: usize, start: usize, with: usize, _: u32, _: usize) -> usize;
    }
    // SAFETY: The names end in NUL, the child's handle is open, and a system library lies at one address in all processes.
    let thread = unsafe {
        let routine = GetProcAddress(GetModuleHandleA(c"kernelbase.dll".as_ptr()), c"CtrlRoutine".as_ptr());
        CreateRemoteThread(run.as_raw_handle(), 0, 0, routine, event, 0, 0)
    };
    assert!(thread != 0, "{}", std::io::Error::last_os_error());
}

fn a_change_during_a_killed_first_load(lab: &Lab) -> Outcome {
    lab.seed(ROWS);
    kill(load_under_way(lab, 20));
    let copied = lab.target.int("SELECT MIN(ID) FROM T");
    lab.source.exec(&format!("UPDATE T SET V = N'changed', UpdateDT = GETDATE() WHERE ID = {copied}"));
    let output = lab.run();
    lab.assert_equal("T");
    assert!(
        (1..=ROWS as u64 - 19).contains(&output.total("read")) && output.total("updated") == 1,
        "{}",
        output.stdout
    );
    assert_eq!(lab.target.text("SELECT Outcome FROM LoadWindowControl ORDER BY LoadID"), "interrupted");
    Ok(())
}

fn kills_leave_no_duplicate_in_a_heap(lab: &Lab) -> Outcome {
    lab.seed(ROWS);
    lab.target.exec("DROP TABLE T; CREATE TABLE T (ID int, V nvarchar(50), InsertDT datetime, UpdateDT datetime)");
    for _ in 0..6 {
        kill(load_under_way(lab, lab.target.count("T") + 3));
    }
    lab.run();
    lab.assert_equal("T");
    Ok(())
}

fn stops_cleanly(lab: &Lab, interrupt: impl Fn(&Child)) -> Outcome {
    lab.seed(ROWS);
    let run = load_under_way(lab, 5);
    interrupt(&run);
    let output = Output::from(run.wait_with_output().unwrap()).exits(1).says(&["stopped by a signal"]);
    assert_eq!(output.object()["status"], "failed");
    assert_eq!(lab.target.count("LoadWindowControl WHERE Outcome = 'interrupted' AND FinishedUtc IS NOT NULL"), 1);
    lab.run();
    lab.assert_equal("T");
    Ok(())
}

/// Wine turns this signal into Windows' Ctrl-C.
fn ctrl_c_stops_cleanly(lab: &Lab) -> Outcome {
    need_signals()?;
    stops_cleanly(lab, |run| signal(run, "INT"))
}

fn sigterm_stops_cleanly(lab: &Lab) -> Outcome {
    need_signals()?;
    if is_windows_build() {
        return Err(Skip("Windows has no SIGTERM".to_owned()));
    }
    stops_cleanly(lab, |run| signal(run, "TERM"))
}

#[cfg(windows)]
fn ctrl_break_and_a_closed_console_stop_cleanly(lab: &Lab) -> Outcome {
    let (ctrl_break, close, shutdown) = (1, 2, 6);
    [ctrl_break, close, shutdown]
        .into_iter()
        .try_for_each(|event| stops_cleanly(&lab.another(), |run| console_event(run, event)))
}

#[cfg(not(windows))]
fn ctrl_break_and_a_closed_console_stop_cleanly(_: &Lab) -> Outcome {
    Err(Skip("only a Windows program can send these".to_owned()))
}

fn a_second_run_finds_the_lock_taken(lab: &Lab) -> Outcome {
    need_signals()?;
    lab.seed(ROWS);
    let first = load_under_way(lab, 1);
    signal(&first, "STOP");
    let second = lab.json(&["run"]);
    kill(first);
    assert_eq!(second.exits(4).says(&["another run"]).object()["status"], "failed");
    Ok(())
}

fn a_run_that_lost_its_rows_writes_no_more(lab: &Lab) -> Outcome {
    lab.seed(ROWS);
    let run = load_under_way(lab, 1);
    // As a later run does when the first has lost the connection that held its lock.
    lab.target.exec("UPDATE Processing SET RunToken = 'a later run'");
    let rows = lab.target.count("T");
    Output::from(run.wait_with_output().unwrap()).exits(1).says(&["lost its lock"]);
    assert_eq!(lab.target.count("T"), rows);
    Ok(())
}

fn a_silent_server_cannot_hold_the_lock(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("fall silent")?;
    lab.seed(3);
    lab.run();
    let requests = lab.run().object()["requests"].as_u64().unwrap();
    for nth in [4, requests - 8] {
        lab.all_tables(&format!("[job]\ntimeout = '{}'", lab.time_limit(1.0)));
        sandbox.inject(nth, Fault::Silence);
        lab.run_fails(&["silent", "timeout"]);
        lab.all_tables("");
        lab.run();
    }
    Ok(())
}

/// This is how an availability group's listener looks from outside the subnet of its primary.
fn a_silent_address_does_not_hide_one_that_answers(lab: &Lab) -> Outcome {
    let port = lab.sandbox("leave the IPv6 side of its port free")?.port();
    let first = ("localhost", port).to_socket_addrs().unwrap().next().unwrap();
    if first.is_ipv4() {
        return Err(Skip("localhost is not first ::1 and then 127.0.0.1".to_owned()));
    }
    // A listener whose queue is full lets further connections wait.
    let silent = Socket::new(Domain::IPV6, Type::STREAM, None).unwrap();
    silent.bind(&first.into()).and_then(|()| silent.listen(0)).unwrap();
    let _queue: Vec<_> =
        std::iter::from_fn(|| TcpStream::connect_timeout(&first, Duration::from_secs(1)).ok()).collect();
    let job = lab.servers().replace("127.0.0.1", "localhost") + "[[table]]\nname = 'T'";
    std::fs::write(lab.path("stagecopy.toml"), job).unwrap();
    lab.seed(1);
    lab.run_writes([1, 0, 0]);
    Ok(())
}

fn no_write_passes_the_fence_after_a_takeover(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("act between two requests of a run")?;
    let update = "UPDATE T SET V = N'new', UpdateDT = GETDATE()";
    for (settings, change) in [
        ("", update),
        ("", "INSERT INTO T (ID, InsertDT) VALUES (9, GETDATE())"),
        ("", "DELETE FROM T WHERE ID = 1"),
        ("mode = 'full'", update),
    ] {
        let lab = lab.another();
        lab.seed(2);
        lab.all_tables(settings);
        lab.run();
        lab.source.exec(change);
        let (rival, before) = (lab.target.connect(), lab.target.rows("SELECT * FROM T"));
        sandbox.before("BEGIN TRANSACTION", move || {
            rival.exec("UPDATE Processing SET RunToken = 'a later run'");
            None
        });
        lab.run_fails(&["lost its lock"]);
        assert_eq!(lab.target.rows("SELECT * FROM T"), before, "{settings} {change}");
    }
    Ok(())
}

fn no_conflict_is_resolved_after_a_takeover(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("act between two requests of a run")?;
    lab.seed(1);
    lab.target.exec("CREATE UNIQUE INDEX U ON T (V)");
    lab.run();
    lab.source.exec("UPDATE T SET ID = 2, InsertDT = GETDATE()");
    let rival = lab.target.connect();
    // Only the resolver has a second work table.
    sandbox.before("CREATE TABLE #work1", move || {
        rival.exec("UPDATE Processing SET RunToken = 'a later run'");
        None
    });
    lab.run_fails(&["lost its lock"]);
    assert_eq!(lab.target.int("SELECT ID FROM T"), 1);
    Ok(())
}

fn no_position_is_saved_after_a_takeover(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("act between two requests of a run")?;
    lab.seed(1);
    lab.run();
    let (rival, before) = (lab.target.connect(), lab.target.text("SELECT SyncState FROM Processing"));
    sandbox.before("FinishedDT = GETDATE()", move || {
        rival.exec("UPDATE Processing SET RunToken = 'a later run'");
        None
    });
    lab.run_fails(&["lost its lock"]);
    assert_eq!(lab.target.text("SELECT SyncState FROM Processing"), before);
    Ok(())
}
