//! The formats of [`Files`](super::Files), and which types each reads and writes.

use std::fmt::Display;
use std::marker::PhantomData;

use millrace_connectors::files::{Compression, Contents, Layout};
use millrace_connectors::format::converting;
use millrace_connectors::typed::{Reading, Writing};
use millrace_connectors::{Conventions, CsvOptions};
use millrace_runtime::batch::Batch;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Data;
use crate::error::EngineResult;

type MakeContents = Box<dyn Fn() -> Contents + Send + Sync>;

/// A format of files from which values of type `T` can be read.
pub trait Readable<T> {
    fn contents(self) -> EngineResult<MakeContents>;
}

/// A format of files to which values of type `T` can be written.
pub trait Writable<T> {
    const EXTENSION: &'static str;

    fn layout(self, compression: Option<Compression>) -> EngineResult<Layout>;
}

fn text<T: Data>(format: Reading<T>) -> EngineResult<MakeContents> {
    Ok(Box::new(move || Contents::Text(converting(format.decoder(), |rows| Ok(Batch::new(rows))))))
}

/// The format of [`Files::json`](super::Files::json).
pub struct Json<T> {
    pub(super) conventions: Conventions,
    rows: PhantomData<fn() -> T>,
}

impl<T> Default for Json<T> {
    fn default() -> Self {
        Self { conventions: Conventions::default(), rows: PhantomData }
    }
}

impl<T: Data + DeserializeOwned> Readable<T> for Json<T> {
    fn contents(self) -> EngineResult<MakeContents> {
        text(Reading::<T>::json_with(self.conventions))
    }
}

impl<T: Data + Serialize> Writable<T> for Json<T> {
    const EXTENSION: &'static str = "json";

    fn layout(self, compression: Option<Compression>) -> EngineResult<Layout> {
        Ok(Layout::Lines(Writing::<T>::json().encoders(), compression))
    }
}

/// The format of [`Files::csv`](super::Files::csv).
pub struct Csv<T> {
    pub(super) options: CsvOptions,
    rows: PhantomData<fn() -> T>,
}

impl<T> Default for Csv<T> {
    fn default() -> Self {
        Self { options: CsvOptions::default(), rows: PhantomData }
    }
}

impl<T: Data + DeserializeOwned> Readable<T> for Csv<T> {
    fn contents(self) -> EngineResult<MakeContents> {
        text(Reading::<T>::csv_with(self.options))
    }
}

impl<T: Data + Serialize> Writable<T> for Csv<T> {
    const EXTENSION: &'static str = "csv";

    fn layout(self, compression: Option<Compression>) -> EngineResult<Layout> {
        Ok(Layout::Lines(Writing::<T>::csv_with(self.options).encoders(), compression))
    }
}

/// The format of [`Files::text`](super::Files::text).
#[derive(Default)]
pub struct Text;

impl Readable<String> for Text {
    fn contents(self) -> EngineResult<MakeContents> {
        text(Reading::text())
    }
}

impl<T: Data + Display> Writable<T> for Text {
    const EXTENSION: &'static str = "txt";

    fn layout(self, compression: Option<Compression>) -> EngineResult<Layout> {
        Ok(Layout::Lines(Writing::<T>::text().encoders(), compression))
    }
}

/// The format of [`Files::raw`](super::Files::raw).
#[derive(Default)]
pub struct RawLines;

impl Readable<Vec<u8>> for RawLines {
    fn contents(self) -> EngineResult<MakeContents> {
        text(Reading::bytes())
    }
}

impl<T: Data + AsRef<[u8]>> Writable<T> for RawLines {
    const EXTENSION: &'static str = "txt";

    fn layout(self, compression: Option<Compression>) -> EngineResult<Layout> {
        Ok(Layout::Lines(Writing::<T>::bytes().encoders(), compression))
    }
}

#[cfg(feature = "parquet")]
pub use self::parquet::Parquet;

#[cfg(feature = "parquet")]
mod parquet {
    use millrace_connectors::columnar::values::RowType;
    use millrace_connectors::parquet::{Codec, Extraction, layout_of_values};

    use super::*;
    use crate::Stored;

    /// The format of [`Files::parquet`](crate::Files::parquet).
    pub struct Parquet<T>(PhantomData<fn() -> T>);

    impl<T> Default for Parquet<T> {
        fn default() -> Self {
            Self(PhantomData)
        }
    }

    impl<T: Stored> Readable<T> for Parquet<T> {
        fn contents(self) -> EngineResult<MakeContents> {
            let row = RowType::<T>::new()?;
            Ok(Box::new(move || Contents::Parquet(Extraction::of_values(row.clone()))))
        }
    }

    impl<T: Stored> Writable<T> for Parquet<T> {
        const EXTENSION: &'static str = "parquet";

        fn layout(self, compression: Option<Compression>) -> EngineResult<Layout> {
            layout_of_values::<T>(match compression {
                None => Codec::Snappy,
                Some(Compression::Gzip) => Codec::Gzip,
                Some(Compression::Zstd) => Codec::Zstd,
            })
        }
    }
}

#[cfg(feature = "avro")]
pub use self::avro::Avro;

#[cfg(feature = "avro")]
mod avro {
    use millrace_connectors::avro::AvroOptions;

    use super::*;
    use crate::Stored;

    /// The format of [`Files::avro`](crate::Files::avro).
    pub struct Avro<T>(PhantomData<fn() -> T>);

    impl<T> Default for Avro<T> {
        fn default() -> Self {
            Self(PhantomData)
        }
    }

    impl<T: Stored> Readable<T> for Avro<T> {
        fn contents(self) -> EngineResult<MakeContents> {
            text(Reading::<T>::avro(AvroOptions::default()))
        }
    }

    impl<T: Stored> Writable<T> for Avro<T> {
        const EXTENSION: &'static str = "avro";

        fn layout(self, compression: Option<Compression>) -> EngineResult<Layout> {
            Ok(Layout::Lines(Writing::<T>::avro(AvroOptions::default()).encoders(), compression))
        }
    }
}
