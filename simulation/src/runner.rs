//! Runs many seeds, on every processor.
//!
//! There are three levels of process. The command starts a *worker* for each processor, in
//! namespaces of its own, where the worker may mount the simulated disk. A worker starts one
//! process for each seed, which boots the simulation.

use std::{
    env, fs,
    io::{self, Read},
    num::NonZero,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};

use crate::{checker, history, os, scenario};

/// How long one seed may take in real time.
const REAL_TIME_LIMIT: &str = "120s";
/// One seed in this many is run twice, to show that runs replay exactly.
const REPLAYED_ONE_IN: u64 = 50;
const MAX_FAILURES_PER_WORKER: usize = 20;
const MAX_SHOWN_BREACHES: usize = 3;

/// Runs seeded simulations of the broker, and checks its promises after each.
#[derive(Clone, clap::Parser)]
pub(crate) struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 200)]
    seeds: u64,
    /// Run only this seed, and print its history
    #[arg(long, value_name = "SEED", conflicts_with_all = ["first", "seeds"])]
    replay: Option<u64>,
    /// How many seeds to run at once; the default is the number of processors
    #[arg(long)]
    jobs: Option<NonZero<usize>>,
    /// Be the worker with this index
    #[arg(long, hide = true)]
    worker: Option<usize>,
    /// Be the process that runs this seed
    #[arg(long, hide = true)]
    boot: Option<u64>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    if let Some(seed) = args.boot {
        return run_seed(seed, args.replay.is_some());
    }
    let jobs = match args.jobs {
        _ if args.replay.is_some() => 1,
        Some(jobs) => jobs.get(),
        None => thread::available_parallelism()?.get(),
    };
    match args.worker {
        Some(index) => run_worker(&args, index, jobs),
        None => run_workers(&args, jobs),
    }
}

fn run_workers(args: &Args, jobs: usize) -> Result<()> {
    let started = Instant::now();
    fs::create_dir_all(root())?;
    let mut workers = Vec::new();
    for index in 0..jobs {
        // The namespace of process ids ends whatever a failed run has left behind.
        // A broker that could raise its limit on descriptors would restore that for each plugin,
        // which makes it start them by `fork`. Only `posix_spawnp` is simulated.
        let worker = Command::new("prlimit")
            .args(["--nofile=1024:1024", "unshare"])
            .args([
                "--map-root-user",
                "--mount",
                "--net",
                "--pid",
                "--fork",
                "--kill-child",
            ])
            .arg(env::current_exe()?)
            .args(env::args_os().skip(1))
            .args(["--worker", &index.to_string()])
            .stdin(Stdio::piped())
            .spawn();
        workers.push(worker.context("cannot run `prlimit`; install util-linux")?);
    }
    let mut has_passed = true;
    for mut worker in workers {
        // `wait` would close the pipe, which ends the worker.
        let _pipe = worker.stdin.take();
        has_passed &= worker.wait()?.success();
    }
    ensure!(has_passed, "The simulation has failed.");
    if args.replay.is_none() {
        println!(
            "{} seeds have passed in {:.0?}.",
            args.seeds,
            started.elapsed()
        );
    }
    Ok(())
}

fn run_worker(args: &Args, index: usize, jobs: usize) -> Result<()> {
    // The first process of a namespace ignores Ctrl-C, but its input ends with the command.
    thread::spawn(|| {
        drop(io::stdin().read(&mut [0]));
        process::exit(1)
    });
    os::pin_to_processor(index);
    mount_tmpfs(&root())?;
    fs::create_dir(home())?;
    mount_tmpfs(&home())?;
    if let Some(seed) = args.replay {
        let status = seed_command(seed)?
            .args(["--replay", &seed.to_string()])
            .status()?;
        ensure!(status.success(), "seed {seed} has failed");
        return Ok(());
    }

    let mut failures = 0;
    for seed in (args.first..args.first + args.seeds)
        .skip(index)
        .step_by(jobs)
    {
        if let Err(error) = check_seed(seed) {
            println!("Seed {seed} has failed. Replay it with `--replay {seed}`.\n{error}");
            failures += 1;
            ensure!(failures < MAX_FAILURES_PER_WORKER, "stopped at seed {seed}");
        }
    }
    ensure!(failures == 0, "{failures} seeds of one worker have failed");
    Ok(())
}

fn check_seed(seed: u64) -> Result<()> {
    let run = || -> Result<String> {
        let output = seed_command(seed)?.stdin(Stdio::null()).output()?;
        os::end_orphans();
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", errors.trim_end());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let summary = run()?;
    if (seed / 2).is_multiple_of(REPLAYED_ONE_IN) {
        let again = run()?;
        ensure!(
            summary == again,
            "  it does not replay exactly:\n  {summary}  {again}"
        );
    }
    Ok(())
}

/// Empties the simulated disk, and returns the command that runs one seed on it.
fn seed_command(seed: u64) -> Result<Command> {
    for entry in fs::read_dir(home())? {
        let path = entry?.path();
        fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path))?;
    }
    let mut command = Command::new("timeout");
    command
        .args(["--verbose", "--signal", "KILL", REAL_TIME_LIMIT])
        .arg(env::current_exe()?)
        .args(["--boot", &seed.to_string()]);
    Ok(command)
}

fn run_seed(seed: u64, prints_history: bool) -> Result<()> {
    os::boot(seed, home().metadata()?.dev());
    // Unlike this thread, a new one has all its randomness from the seed.
    let scenario = thread::spawn(move || scenario::run(seed, &home(), &root()));
    let Ok(outcome) = scenario.join() else {
        bail!("  the scenario has panicked");
    };
    let mut reader: history::Reader = outcome?;
    let (steps, took) = (os::steps(), os::now());
    os::shut_down();

    let history = reader.entries()?;
    if prints_history {
        for entry in history {
            println!("{entry}");
        }
    }
    let mut breaches = checker::breaches(history);
    let facts = history.len();
    let checksum = reader.checksum();
    println!("{facts} facts in {steps} steps and {took:.3?}, with the checksum {checksum:08x}");
    if !prints_history {
        breaches.truncate(MAX_SHOWN_BREACHES);
    }
    ensure!(breaches.is_empty(), "  {}", breaches.join("\n  "));
    Ok(())
}

/// The path is the same in every run, since paths get into messages and files. Each worker has its
/// own file system there.
fn root() -> PathBuf {
    PathBuf::from("/tmp/hookwire-simulation")
}

fn home() -> PathBuf {
    root().join("home")
}

fn mount_tmpfs(path: &Path) -> Result<()> {
    let mount = Command::new("mount")
        .args(["-t", "tmpfs", "none"])
        .arg(path)
        .status()?;
    ensure!(mount.success(), "cannot mount {}", path.display());
    Ok(())
}
