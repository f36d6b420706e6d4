//! The `hookwire.v1` contract, and the few rules that a gateway, the broker and a plugin must all
//! apply in the same way.
//!
//! # Where to start
//!
//! Read the `.proto` files in `hookwire/v1/` first. `event.proto` has the event and the decision,
//! `plugin.proto` is for plugins, `gateway.proto` is for hosts, and `admin.proto` is for commands,
//! as are `history.proto` and `trial.proto`. [`v1`] is generated from them. The contract only
//! grows: no field is ever removed, renumbered or given a new meaning.
//!
//! The other modules add the shared rules, mostly as methods of the generated types:
//!
//! - [`catalogue`] lists the hooks, and what plugins may do on each.
//! - `decision.rs` and `failure.rs` hold the failure policy and its wording.
//! - `reply.rs` says which replies of a plugin are legal.
//! - `provisions.rs` and `completion.rs` are for invocations and callbacks.
//! - `plan.rs` reads a plan: who wants an event, and which of its fields.
//! - `event.rs`, [`encoded`] and [`json`] build and trim events without parsing their payloads.
//! - `canonical/` reads and writes an encoded event without decoding it.
//! - `host_tools/` says what the tools of the other hosts are called in Hermes.
//! - [`context`] joins and splits the pieces of context, and [`text`] makes text safe to show.
//! - `variables.rs` fills in the references to variables in a host's settings.
//! - [`names`] and [`wire`] hold the rule for names, and the sizes that both ends agree on.
//!
//! # Adding a hook
//!
//! A hook is data, so the `.proto` files and the broker do not change.
//!
//! 1. Add an entry to `catalogue.yaml`, whose header explains each key. A hook that guards may veto
//!    needs `veto`. It also needs `fail_closed`, or a failed guard is skipped by default.
//! 2. Raise `newer_hooks` in the test at the end of `src/catalogue.rs`.
//! 3. Run `cargo test -p hookwire --test e2e the_reference_of_hooks`. The test rewrites the table
//!    of hooks in `docs/protocol.md`, and fails the one time that it does so.
//! 4. Make the host's gateway send the hook, and apply its verdicts. The bridge sends every hook
//!    that Hermes lists, and `sdk-python/tests/test_hermes_newer_hooks.py` requires the catalogue
//!    to have just those, the middleware and the broker's own. For any other hook, change that
//!    test.
//! 5. If plugins may veto or transform the hook, it must also be named in these places:
//!    - `_BUILDERS` in `sdk-python/python/hookwire_hermes/_directives.py`. Without this, the
//!      broker would block while Hermes carried on.
//!    - `_PARSERS` in `sdk-python/python/hookwire_host/_directives.py`, so that a hosted plugin can
//!      decide the hook.
//!    - The tables in `docs/concepts.md`, `docs/bridge.md` and `docs/hosted-plugins.md`.
//!
//!    `sdk-python/tests/test_catalogue.py` fails until the first two have the hook.
//! 6. Give each new field a type in `catalogue.yaml`, and run `scripts/generate`.
//!
//! To try the hook without a host, subscribe a plugin to it and use `hookwire emit`, as "Trying a
//! change" in `CONTRIBUTING.md` shows.
//!
//! An operator can add a hook without a rebuild, in the `hooks` section of `hookwire.yaml`.

#[doc(hidden)]
pub mod canonical;
pub mod catalogue;
mod codec;
mod completion;
pub mod context;
mod decision;
pub mod encoded;
mod event;
mod failure;
#[doc(hidden)]
pub mod host_tools;
pub mod json;
pub mod names;
mod plan;
mod provisions;
mod reply;
pub mod text;
#[doc(hidden)]
pub mod variables;
pub mod wire;

pub use codec::Codec;
pub use completion::NOT_GRANTED;
pub use decision::{CAUSE_FAILURE, CAUSE_POLICY};
pub use event::{CLOSING_HOOKS, COMMAND_LABEL, Payload, unix_nanos};
pub use failure::{Cause, Failure};

/// The generated messages, clients and servers. The `.proto` files are their reference.
#[allow(missing_docs, clippy::large_enum_variant, clippy::use_self)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/hookwire.v1.rs"));
}

/// The contract as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The files that a plugin's stubs are generated from, each with its path.
pub const PLUGIN_CONTRACT: [(&str, &str); 2] = [
    (
        "hookwire/v1/event.proto",
        include_str!("../hookwire/v1/event.proto"),
    ),
    (
        "hookwire/v1/plugin.proto",
        include_str!("../hookwire/v1/plugin.proto"),
    ),
];
