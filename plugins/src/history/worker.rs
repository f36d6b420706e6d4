//! The thread that writes the database, and prunes it.
//!
//! While the database cannot be written, each event is given back to the broker, whose durable
//! queue keeps it, and every profile shows the plugin as degraded.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant, SystemTime},
};

use hookwire_history::{Item, Writer};
use hookwire_home::{FileId, HISTORY_FILE};
use hookwire_sdk::{Profile, Result, Retry, proto::unix_nanos};
use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use super::config::Config;

/// The broker sends no more than this before it has answers, so the channel is rarely full.
const MAX_BATCH: usize = 1024;
/// How long a small batch waits for others. Each commit costs a sync, and a segment of the index.
const LINGER: Duration = Duration::from_millis(10);
/// How often an idle worker looks at its file.
const CHECK_EVERY: Duration = Duration::from_secs(1);
const PRUNE_EVERY: Duration = Duration::from_secs(60);

type Outcome = std::result::Result<(), Retry>;

struct Job {
    /// Without an item, the job only waits for those before it.
    item: Option<Item>,
    answer: Box<dyn FnOnce(Outcome) + Send>,
}

/// What `status` is told. The profiles share the database, and so its problem too.
#[derive(Default)]
struct Health {
    profiles: HashMap<String, Arc<Profile>>,
    problem: Option<String>,
}

/// The handlers' side of the worker, which starts with the first profile.
#[derive(Default)]
pub(super) struct WorkerHandle {
    jobs: OnceLock<std::result::Result<mpsc::Sender<Job>, String>>,
    health: Arc<Mutex<Health>>,
}

impl WorkerHandle {
    pub(super) fn add_profile(&self, profile: &Arc<Profile>) {
        let start = || Worker::start(profile, &self.health).map_err(|error| error.to_string());
        let failure = self.jobs.get_or_init(start).as_ref().err();
        let mut health = self.health.lock();
        profile.report_problem(failure.or(health.problem.as_ref()).map(String::as_str));
        let name = profile.name().to_owned();
        health.profiles.insert(name, Arc::clone(profile));
    }

    pub(super) fn remove_profile(&self, profile: &Profile) {
        self.health.lock().profiles.remove(profile.name());
    }

    /// Hands an item over. `answer` is called once the item is stored, or has failed to be.
    pub(super) async fn submit(
        &self,
        item: Option<Item>,
        answer: impl FnOnce(Outcome) + Send + 'static,
    ) -> Result<()> {
        let answer = Box::new(answer);
        match self.jobs.get() {
            Some(Ok(jobs)) if jobs.send(Job { item, answer }).await.is_ok() => Ok(()),
            _ => Err(Retry::new("its writer is not running; restart the plugin").into()),
        }
    }

    /// Hands an item over, and waits for the outcome.
    pub(super) async fn store(&self, item: Option<Item>) -> Result<()> {
        let (answer, outcome) = oneshot::channel();
        // The send fails if the handler has been dropped, and then the item comes again.
        self.submit(item, |outcome| drop(answer.send(outcome)))
            .await?;
        Ok(outcome.await.map_err(|_| Retry::default())??)
    }

    /// Waits until all that was handed over has been answered.
    pub(super) async fn flush(&self) -> Result<()> {
        match self.jobs.get() {
            Some(_) => self.store(None).await,
            None => Ok(()),
        }
    }
}

struct Worker {
    path: PathBuf,
    config: Config,
    /// The open database, and which file that is.
    open: Option<(Writer, Option<FileId>)>,
    next_pruning: Instant,
    /// Whether the last batch has failed. Only another batch can show that the disk has room again.
    has_failed_batch: bool,
    health: Arc<Mutex<Health>>,
}

impl Worker {
    fn start(profile: &Profile, health: &Arc<Mutex<Health>>) -> Result<mpsc::Sender<Job>> {
        let folder = profile.data_dir().parent();
        let mut worker = Self {
            path: folder.ok_or("it has no data folder")?.join(HISTORY_FILE),
            config: profile.config()?,
            open: None,
            next_pruning: Instant::now(),
            has_failed_batch: false,
            health: Arc::clone(health),
        };
        // The plugin is to count as ready only once it has seen its database (promise P10).
        let opened = worker.writer().map(drop);
        worker.report(opened.err());

        let (sender, jobs) = mpsc::channel(MAX_BATCH);
        let timers = runtime::Builder::new_current_thread()
            .enable_time()
            .build()?;
        let thread = thread::Builder::new().name("history".to_owned());
        thread.spawn(move || {
            lower_priority();
            timers.block_on(worker.run(jobs));
        })?;
        Ok(sender)
    }

    async fn run(mut self, mut receiver: mpsc::Receiver<Job>) {
        loop {
            let mut jobs = Vec::new();
            match timeout(CHECK_EVERY, receiver.recv_many(&mut jobs, MAX_BATCH)).await {
                Ok(0) => return,
                Ok(count) if count < MAX_BATCH / 4 => {
                    sleep(LINGER).await;
                    jobs.extend(std::iter::from_fn(|| receiver.try_recv().ok()).take(MAX_BATCH));
                }
                Ok(_) | Err(_) => {}
            }
            let failure = self.write(jobs).err();
            // Pruning may make the room for whose lack the batch has failed.
            let failure = failure.or(self.prune().err());
            if failure.is_some() || !self.has_failed_batch {
                self.report(failure);
            }
        }
    }

    fn write(&mut self, mut jobs: Vec<Job>) -> hookwire_history::Result<()> {
        let items: Vec<Item> = jobs.iter_mut().filter_map(|job| job.item.take()).collect();
        let mut written = Ok(());
        if !items.is_empty() {
            let now = unix_nanos(SystemTime::now());
            written = self
                .writer()
                .and_then(|(writer, config)| writer.write(items, config, now));
            self.has_failed_batch = written.is_err();
        }
        let outcome = match &written {
            Ok(()) => Ok(()),
            Err(error) => Err(Retry::new(error.to_string())),
        };
        for job in jobs {
            (job.answer)(outcome.clone());
        }
        written
    }

    fn prune(&mut self) -> hookwire_history::Result<()> {
        let retention = self.config.retention();
        if Instant::now() >= self.next_pruning {
            let (writer, _) = self.writer()?;
            writer.prune_by_age(retention, unix_nanos(SystemTime::now()))?;
            self.next_pruning = Instant::now() + PRUNE_EVERY.min(retention.age / 10);
        }
        self.writer()?.0.prune_by_size(retention)
    }

    /// Returns the database at the path, which is opened anew if the file was deleted or replaced.
    fn writer(&mut self) -> hookwire_history::Result<(&mut Writer, &Config)> {
        let still_open = self.open.take();
        let still_open = still_open.filter(|(_, id)| *id == FileId::at(&self.path));
        let open = match still_open {
            Some(open) => open,
            None => {
                let mut writer = Writer::open(&self.path)?;
                writer.price_earlier_requests(&self.config)?;
                self.next_pruning = Instant::now();
                (writer, FileId::at(&self.path))
            }
        };
        Ok((&mut self.open.insert(open).0, &self.config))
    }

    fn report(&self, failure: Option<hookwire_history::Error>) {
        let problem = failure.map(|error| error.to_string());
        let mut health = self.health.lock();
        if problem != health.problem {
            for profile in health.profiles.values() {
                profile.report_problem(problem.as_deref());
            }
            health.problem = problem;
        }
    }
}

/// Indexing takes much of a processor during a flood, which the guards need more (promise P1). On
/// Linux this changes only the calling thread.
fn lower_priority() {
    if let Err(error) = rustix::process::nice(10) {
        eprintln!("cannot lower the priority of the history's writer: {error}");
    }
}
