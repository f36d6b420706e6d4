//! The running broker: the services, the sidecars, the stores, and the threads that drive the core.
//!
//! # Where to start
//!
//! `run.rs` puts the broker together, and [`serve`] is its entry point. `docs/architecture.md`
//! follows one decision and one observed event through the files.
//!
//! Each module uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `run` | starts the broker, and stops it in order |
//! | `services`, `http` | the services for gateways and operators; metrics, probes and the page |
//! | `control` | holds the deployment in force, and replaces it at a reload |
//! | `plugin_service` | accepts the streams of plugins |
//! | `net` | listeners, and the tower layers of a gRPC server |
//! | `delivery` | takes observed events to the observers' queues |
//! | `store` | keeps the queues of durable observers. **A new store is added here.** |
//! | `decision` | puts the pipeline's questions to sidecars |
//! | `invocation` | runs a plugin's tool or command for a host |
//! | `deployment` | a routing table, bound to running sidecars |
//! | `lifecycle` | starts, hands over and stops sidecars. Nothing else does. |
//! | `callbacks` | passes a plugin's callback to the host that sent the event |
//! | `sidecar` | drives one exchange: calls, streams and receipts |
//! | `descriptors` | divides the file descriptors among sidecars and connections |
//! | `ledger` | notes what the next broker must make good |
//! | `signals` | turns signals into requests, and ends a stop that takes too long |
//! | `threads`, `health` | the threads and their watchdog; what is wrong with the broker itself |
//! | `framing` | reads and writes the messages of the streams that carry events |
//! | `pool` | does what is too large for the thread that decides, and shares its threads fairly |
//! | `counts`, `journal`, `clock` | statistics, records, and the time |

mod callbacks;
mod clock;
mod control;
mod counts;
mod decision;
mod delivery;
mod deployment;
mod descriptors;
mod framing;
mod health;
mod http;
mod invocation;
mod journal;
mod ledger;
mod lifecycle;
mod net;
mod plugin_service;
mod pool;
mod run;
mod services;
mod sidecar;
mod signals;
mod store;
mod threads;

pub use control::{canaries::Judgement, judge::Judge};
pub use descriptors::descriptor_shortage;
pub use http::RenderPage;
pub use journal::RECORD;
pub use lifecycle::run_reaper;
pub use net::InheritedSockets;
pub use run::{Options, judge_canaries, serve, with_judge};
#[cfg(feature = "fuzzing")]
pub use sidecar::fuzzing::read_plugin_frames;
