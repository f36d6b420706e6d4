//! Tests that today's SDK opens the plan that a release saved, and that a gateway follows that plan
//! while the broker is away.

use std::fs;

use hookwire_proto::v1::{Event, SavedPlan};
use hookwire_sdk::{Gateway, Home, gateway::saved_plan};
use prost::Message;

/// In this plan, `rules` guards the `terminal` tool of the profile `work`, and fails closed.
const RELEASED: &[u8] = include_bytes!("../fa422c1/stored/stopped/data/plan.pb");

fn home_with_released_plan(folder: &tempfile::TempDir) -> Home {
    let home = Home::at(folder).unwrap();
    Home::create_private(&home.data_dir()).unwrap();
    fs::write(home.data_dir().join("plan.pb"), RELEASED).unwrap();
    home
}

#[test]
fn no_field_of_the_released_plan_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let home = home_with_released_plan(&folder);

    let plan = saved_plan::load(&home).unwrap();

    // Decoding drops a field that it does not know, and then the bytes differ.
    let saved_again = SavedPlan {
        format: 1,
        plan,
        checksum: None,
    };
    assert_eq!(saved_again.encode_to_vec(), RELEASED);
}

#[tokio::test]
async fn a_gateway_without_a_broker_follows_the_released_plan() {
    let folder = tempfile::tempdir().unwrap();
    let home = home_with_released_plan(&folder);
    let gateway = Gateway::builder(home).connect().await;

    // A gateway that had no plan would block both calls.
    let mut call = Event::new("pre_tool_call", "work");
    call.tool = "terminal".to_owned();
    assert!(gateway.undecided(&call, "the broker is away").is_block());
    call.tool = "patch".to_owned();
    assert!(!gateway.undecided(&call, "the broker is away").is_block());

    assert!(gateway.wants("home", "on_stream_start", "").observed);
}
