//! Millrace's gRPC contracts and stored metadata, generated from the files in `millrace/`.

#![allow(clippy::large_enum_variant, reason = "generated code")]
#![allow(missing_docs, reason = "generated code; the .proto files carry the documentation")]

tonic::include_proto!("millrace");

/// Raised when processes of different releases can no longer work together.
pub const PROTOCOL_VERSION: u32 = 3;

impl JobState {
    /// Whether the job will never run again.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Canceled | Self::Failed)
    }
}

impl JobStatus {
    /// From when the job was first running until it ended, or until `now`.
    pub fn net_time_ms(&self, now: u64) -> Option<u64> {
        Some(self.ended_at.unwrap_or(now).saturating_sub(self.started_at?))
    }
}

impl CheckpointPhases {
    /// From the trigger until the acknowledgement, or until now.
    pub fn total_ms(&self) -> u64 {
        self.travel_ms + self.alignment_ms + self.snapshot_ms + self.upload_ms
    }
}

impl JobRecord {
    /// The job's id.
    pub fn id(&self) -> &str {
        self.status.as_ref().map_or("", |status| &status.id)
    }
}
