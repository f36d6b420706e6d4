//! Connects to the broker, and passes each tool call to the guard in `guard.rs`.
//!
//! The whole protocol is this: send `Hello`, then answer each delivery with one `Reply`.

mod guard;

#[allow(dead_code, clippy::large_enum_variant)]
mod v1 {
    tonic::include_proto!("hookwire.v1");
}

use std::{env, error::Error};

use tokio_stream::wrappers::ReceiverStream;
use v1::{Delivery, Hello, Outcome, PluginFrame, Reply, broker_frame, plugin_frame::Frame};

/// Asks the guard about a delivery. Only a tool call that the plugin may block is judged.
fn judge(delivery: Delivery) -> Result<Option<String>, Box<dyn Error>> {
    let event = delivery.event.unwrap_or_default();
    let may_block = delivery.call.is_some_and(|call| call.may_block);
    if event.hook != "pre_tool_call" || !may_block {
        return Ok(None);
    }

    // Each field of the payload is JSON text.
    let args_text = event.payload.get("args").map(Vec::as_slice);
    let args = serde_json::from_slice(args_text.unwrap_or_default())?;
    guard::objection(&event.tool, &args)
}

fn reply_to(delivery: Delivery) -> Reply {
    let delivery_id = delivery.id;
    let (outcome, message) = match judge(delivery) {
        Ok(None) => (Outcome::Allow, String::new()),
        Ok(Some(message)) => (Outcome::Block, message),
        Err(error) => (Outcome::Error, error.to_string()),
    };
    Reply {
        delivery_id,
        outcome: outcome.into(),
        message,
        ..Default::default()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = env::var("HOOKWIRE_ADDRESS").map_err(|_| "list this plugin in hookwire.yaml")?;
    let target = if address.starts_with("unix:") {
        address
    } else {
        format!("http://{address}")
    };
    let mut client = v1::plugin_service_client::PluginServiceClient::connect(target).await?;

    let (outbound, frames) = tokio::sync::mpsc::channel(16);
    let send = async |frame| outbound.send(PluginFrame { frame: Some(frame) }).await;
    // This frame waits in the channel until the stream is open.
    send(Frame::Hello(Hello::default())).await?;

    let mut request = tonic::Request::new(ReceiverStream::new(frames));
    let bearer = format!("Bearer {}", env::var("HOOKWIRE_TOKEN")?).parse()?;
    request.metadata_mut().insert("authorization", bearer);

    let mut inbound = client.attach(request).await?.into_inner();
    while let Some(frame) = inbound.message().await? {
        if let Some(broker_frame::Frame::Delivery(delivery)) = frame.frame {
            send(Frame::Reply(reply_to(delivery))).await?;
        }
    }
    Ok(())
}
