//! What surrounds a record's key and value, as columns.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryBuilder, Int32Array, Int64Array, MapBuilder, StringArray,
    StringBuilder, TimestampMillisecondArray,
};
use arrow::datatypes::{DataType, TimestampMillisecondType};
use chrono_tz::Tz;
use millrace_connectors::records::{Header, Outgoing, Places, Received};
use millrace_runtime::{Error, Result, did_you_mean};

use crate::batch::OrEngineError;
use crate::expr::cast_array;
use crate::tables::{MetadataColumn, TableError, TableSpec};
use crate::types::{map_of, timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::tables) enum Metadata {
    Topic,
    Partition,
    Offset,
    Timestamp,
    TimestampType,
    Headers,
    Shard,
    SequenceNumber,
    ArrivalTime,
    PartitionKey,
}

impl Metadata {
    pub const KAFKA: &[(&str, Self)] = &[
        ("topic", Self::Topic),
        ("partition", Self::Partition),
        ("offset", Self::Offset),
        ("timestamp", Self::Timestamp),
        ("timestamp-type", Self::TimestampType),
        ("headers", Self::Headers),
    ];
    pub const KINESIS: &[(&str, Self)] = &[
        ("shard-id", Self::Shard),
        ("sequence-number", Self::SequenceNumber),
        ("timestamp", Self::ArrivalTime),
        ("partition-key", Self::PartitionKey),
    ];

    /// What each of the table's metadata columns holds, out of those that its connector has.
    pub fn of(spec: &TableSpec, known: &[(&str, Self)]) -> Result<Vec<Self>, TableError> {
        let of_column = |MetadataColumn { field, key, .. }: &MetadataColumn| {
            let Some(&(_, metadata)) = known.iter().find(|(name, _)| name == key) else {
                let nearest = did_you_mean(key, known.iter().map(|(name, _)| *name));
                return Err(TableError::new(format!(
                    "the records have no metadata '{key}'{nearest}"
                )));
            };
            metadata.check(field.data_type()).map(|()| metadata).map_err(|wanted| {
                let column = field.name();
                TableError::new(format!("column `{column}` holds '{key}', so declare it {wanted}"))
            })
        };
        spec.metadata.iter().map(of_column).collect()
    }

    fn check(self, declared: &DataType) -> Result<(), &'static str> {
        let is_text = *declared == DataType::Utf8;
        let (fits, wanted) = match self {
            Self::Partition => (is_text || declared.is_numeric(), "INT"),
            Self::Offset => (is_text || declared.is_numeric(), "BIGINT"),
            Self::Timestamp | Self::ArrivalTime => {
                (matches!(declared, DataType::Timestamp(..)), "TIMESTAMP_LTZ(3)")
            }
            Self::Headers => {
                let types = [DataType::Binary, DataType::Utf8].map(|it| map_of(DataType::Utf8, it));
                (types.contains(declared), "MAP<STRING, BYTES>")
            }
            _ => (is_text, "STRING"),
        };
        fits.then_some(()).ok_or(wanted)
    }

    pub(super) fn is_writable(self) -> bool {
        matches!(self, Self::Timestamp | Self::Headers)
    }

    /// A value of the type `declared` for each record.
    pub(super) fn read(
        self,
        records: &Received<'_>,
        declared: &DataType,
        zone: Tz,
    ) -> Result<ArrayRef> {
        let count = records.values.len();
        let values = match (self, &records.places) {
            (Self::Topic, Places::Offsets { topic: name, .. })
            | (Self::Shard, Places::Sequence { shard: name, .. }) => texts(repeat_n(*name, count)),
            (Self::Partition, Places::Offsets { partition, .. }) => {
                Arc::new(Int32Array::from_value(*partition, count))
            }
            (Self::Offset, Places::Offsets { offsets, .. }) => {
                Arc::new(Int64Array::from(offsets.clone()))
            }
            (Self::TimestampType, Places::Offsets { are_stamped_on_append, .. }) => texts(
                records.timestamps.iter().zip(are_stamped_on_append).map(|stamp| match stamp {
                    (None, _) => "NoTimestampType",
                    (_, true) => "LogAppendTime",
                    (_, false) => "CreateTime",
                }),
            ),
            (Self::SequenceNumber, Places::Sequence { numbers, .. }) => {
                texts(numbers.iter().copied())
            }
            (Self::Timestamp | Self::ArrivalTime, _) => {
                let times = TimestampMillisecondArray::from(records.timestamps.clone());
                Arc::new(times.with_data_type(timestamp(3, Some(zone))))
            }
            (Self::PartitionKey, _) => {
                let keys = records.keys.iter().map(|key| key.map(String::from_utf8_lossy));
                Arc::new(keys.collect::<StringArray>())
            }
            (Self::Headers, _) => header_maps(&records.headers)?,
            _ => return Err(Error::Internal(format!("these records have no {self:?}"))),
        };
        cast_array(&values, declared).map_err(Error::Value)
    }

    /// Gives each record its value of `column`.
    pub(super) fn write(self, column: &ArrayRef, zone: Tz, out: &mut Outgoing) -> Result<()> {
        if self == Self::Timestamp {
            let times = cast_array(column, &timestamp(3, Some(zone))).map_err(Error::Value)?;
            out.timestamps = times.as_primitive::<TimestampMillisecondType>().iter().collect();
            return Ok(());
        }
        let maps =
            cast_array(column, &map_of(DataType::Utf8, DataType::Binary)).map_err(Error::Value)?;
        let headers = maps.as_map().iter().map(|entries| {
            let Some(entries) = entries else { return Vec::new() };
            let names = entries.column(0).as_string::<i32>().iter().flatten().map(String::from);
            names
                .zip(entries.column(1).as_binary::<i32>().iter().map(|it| it.map(Vec::from)))
                .collect()
        });
        out.headers = headers.collect();
        Ok(())
    }
}

fn texts<'a>(values: impl Iterator<Item = &'a str>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

/// Of several headers with one name, the last counts.
fn header_maps(records: &[Vec<Header>]) -> Result<ArrayRef> {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), BinaryBuilder::new());
    for headers in records {
        let last: std::collections::BTreeMap<_, _> =
            headers.iter().map(|(name, value)| (name, value)).collect();
        for (name, value) in last {
            maps.keys().append_value(name);
            maps.values().append_option(value.as_ref());
        }
        maps.append(true).or_engine()?;
    }
    Ok(Arc::new(maps.finish()))
}
