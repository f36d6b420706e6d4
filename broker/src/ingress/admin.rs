//! The admin service.

use std::sync::Arc;

use hookwire_proto::v1::{StatusRequest, StatusResponse, admin_service_server::AdminService};
use tonic::{Request, Response, Status};

use crate::routing::Table;

pub(super) struct Admin(pub(super) Arc<Table>);

#[tonic::async_trait]
impl AdminService for Admin {
    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<StatusResponse>, Status> {
        // With many profiles this is long enough to hold up a decision.
        let table = Arc::clone(&self.0);
        let status = tokio::task::spawn_blocking(move || table.status()).await;
        status.map(Response::new).map_err(|error| Status::internal(error.to_string()))
    }
}
