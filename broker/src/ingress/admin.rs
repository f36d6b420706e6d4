//! The admin service.

use hookwire_proto::v1::{StatusRequest, StatusResponse, admin_service_server::AdminService};
use tonic::{Request, Response, Status};

use crate::routing::Router;

pub(super) struct Admin(pub(super) Router);

#[tonic::async_trait]
impl AdminService for Admin {
    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<StatusResponse>, Status> {
        // With many profiles this is long enough to hold up a decision.
        let table = self.0.table();
        let status = tokio::task::spawn_blocking(move || table.status()).await;
        status.map(Response::new).map_err(|error| Status::internal(error.to_string()))
    }
}
