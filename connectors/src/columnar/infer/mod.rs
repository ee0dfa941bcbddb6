//! Guesses a table's columns from the start of a file.

mod csv;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use chrono_tz::Tz;
use foldhash::HashMap;

pub use self::csv::infer_csv;
use crate::format::{BadInput, Block};
use crate::syntax::json::scan::{self, Item};
use crate::syntax::json::{Arrays, Document};
use crate::syntax::parse::{self, TimestampParser};

/// Deeper values, and objects with more keys, stay JSON text.
const MAX_DEPTH: usize = 16;
const MAX_FIELDS: usize = 10_000;

/// The narrowest type that holds all values seen.
#[derive(Default)]
enum Guess {
    #[default]
    Unknown,
    /// Only words such as `n/a`. Beside numbers or times they leave the type as it is, so that they
    /// are refused when they are read, and the others are not compared as text.
    Absent,
    Boolean,
    Integer,
    /// Too long for `BIGINT`, and `DOUBLE` would round it.
    LongInteger,
    Double,
    Date,
    Timestamp {
        nanos: bool,
        offset: bool,
    },
    Text,
    List(Box<Guess>),
    Row(Members),
}

#[derive(Default)]
struct Members {
    positions: HashMap<String, usize>,
    members: Vec<(String, Guess)>,
}

/// The columns of the objects in `sample`, in order of appearance. Malformed rows end the sample.
pub fn infer_json(sample: Block<'_>, zone: Tz) -> Result<Schema, BadInput> {
    let (bytes, mut table) = (sample.bytes, Members::default());
    let mut document = Document::new(Arrays::HoldRows);
    let mut at = document.next_row(bytes, sample.text_start()?);
    while let Ok(end) = scan::value(bytes, at) {
        if bytes[at] == b'{' {
            table.see(bytes, at, 0);
        }
        at = document.next_row(bytes, end);
    }
    Ok(Schema::new(table.fields(zone)))
}

impl Members {
    /// Takes in the well-formed object at `start`.
    fn see(&mut self, bytes: &[u8], start: usize, depth: usize) -> Option<()> {
        let mut at = start;
        while let Item::At(key) = scan::next_item(bytes, at, at == start, b'}').ok()? {
            let (key, value) = scan::key(bytes, key).ok()?;
            at = scan::value(bytes, value).ok()?;
            let name: String = serde_json::from_slice(key).ok()?;
            let position = *self.positions.entry(name).or_insert_with_key(|name| {
                self.members.push((name.clone(), Guess::Unknown));
                self.members.len() - 1
            });
            self.members[position].1.see(&bytes[value..at], depth + 1);
        }
        Some(())
    }

    fn fields(&self, zone: Tz) -> Vec<Field> {
        self.members
            .iter()
            .map(|(name, guess)| Field::new(name, guess.data_type(zone), true))
            .collect()
    }
}

impl Guess {
    /// Takes in a well-formed JSON value.
    fn see(&mut self, json: &[u8], depth: usize) -> Option<()> {
        match (json[0], &mut *self) {
            (b'n', _) | (_, Self::Text) => {}
            (b'{' | b'[', Self::Unknown) if depth < MAX_DEPTH => {
                *self = if json[0] == b'{' {
                    Self::Row(Members::default())
                } else {
                    Self::List(Box::default())
                };
                self.see(json, depth)?;
            }
            (b'{', Self::Row(row)) if row.members.len() < MAX_FIELDS => row.see(json, 0, depth)?,
            (b'[', Self::List(items)) => {
                let mut at = 0;
                while let Item::At(item) = scan::next_item(json, at, at == 0, b']').ok()? {
                    at = scan::value(json, item).ok()?;
                    items.see(&json[item..at], depth + 1);
                }
            }
            (b'{' | b'[', _) => *self = Self::Text,
            (b't' | b'f', _) => self.widen(Self::Boolean),
            (b'"', _) => self.widen(Self::of_string(&json[1..json.len() - 1])),
            _ => self.widen(Self::of_number(json)),
        }
        Some(())
    }

    fn of_field(text: &str) -> Self {
        match text.as_bytes() {
            [] => Self::Unknown,
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
                Self::Boolean
            }
            // Leading zeros and signs mark codes and telephone numbers, so they stay.
            bytes @ [b'-' | b'0'..=b'9', ..]
                if scan::value(bytes, 0).is_ok_and(|end| end == bytes.len()) =>
            {
                Self::of_number(bytes)
            }
            bytes => Self::of_string(bytes),
        }
    }

    fn of_number(text: &[u8]) -> Self {
        if text.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
            Self::Double
        } else if parse::integer(text, i64::MAX).is_ok() {
            Self::Integer
        } else if parse::decimal(text, 38, 0).is_ok() {
            Self::LongInteger
        } else {
            Self::Text
        }
    }

    fn of_string(text: &[u8]) -> Self {
        let read = |digits, zone| TimestampParser::new(digits, true, zone).parse(text);
        if parse::stands_for_null(text) {
            return Self::Absent;
        }
        // Dots would also take in version numbers such as 2024.1.2.
        if !matches!(text.get(4), Some(b'-' | b'/')) {
            return Self::Text;
        }
        match read(6, Tz::UTC) {
            Err(_) => Self::Text,
            Ok(_) if text.len() <= "2026-03-31".len() => Self::Date,
            Ok(micros) => Self::Timestamp {
                nanos: read(9, Tz::UTC).is_ok_and(|nanos| nanos % 1000 != 0),
                offset: read(6, Tz::Etc__GMTPlus1) == Ok(micros),
            },
        }
    }

    fn widen(&mut self, other: Self) {
        use Guess::*;
        *self = match (std::mem::take(self), other) {
            (Unknown, one) | (one, Unknown) => one,
            (Absent, one) | (one, Absent) => one,
            (Boolean, Boolean) => Boolean,
            (Integer, Integer) => Integer,
            (Integer | LongInteger, Integer | LongInteger) => LongInteger,
            (Integer | LongInteger | Double, Integer | LongInteger | Double) => Double,
            (Date, Date) => Date,
            (Date, time @ Timestamp { .. }) | (time @ Timestamp { .. }, Date) => time,
            (Timestamp { nanos, offset }, Timestamp { nanos: fine, offset: zoned }) => {
                Timestamp { nanos: nanos || fine, offset: offset || zoned }
            }
            _ => Text,
        };
    }

    fn data_type(&self, zone: Tz) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::LongInteger => DataType::Decimal128(38, 0),
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp { nanos, offset } => DataType::Timestamp(
                if *nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                offset.then(|| zone.name().into()),
            ),
            Self::List(items) => DataType::new_list(items.data_type(zone), true),
            Self::Row(row) if !row.members.is_empty() => DataType::Struct(row.fields(zone).into()),
            Self::Unknown | Self::Absent | Self::Text | Self::Row(_) => DataType::Utf8,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CsvOptions;
    use crate::columnar::type_name;

    fn columns(schema: &Schema) -> String {
        let columns =
            schema.fields().iter().map(|f| format!("{} {}", f.name(), type_name(f.data_type())));
        columns.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn json_types_widen_to_hold_every_row() {
        let sample = br#"{"z":1,"n":1,"t":"2026-01-02","m":1,"l":[],"big":1}
            {"z":null,"n":1.5,"t":"2026-01-02 03:04:05Z","m":"x","l":[{"a":1}],"big":99999999999999999999}
            {"late":true}{"cut":"#;
        assert_eq!(
            columns(&infer_json(Block::whole(sample), Tz::UTC).unwrap()),
            "z BIGINT, n DOUBLE, t TIMESTAMP_LTZ(6), m STRING, l ARRAY<ROW<`a` BIGINT>>, big DECIMAL(38, 0), late BOOLEAN"
        );
    }

    #[test]
    fn csv_gives_its_delimiter_and_header() {
        let sample = b"Sales, by shop;;\n\nzip;n;at\n01234;1;2026-01-02 03:04\n99999;;2026-01-02\n";
        let (schema, options) =
            infer_csv(Block::whole(sample), &CsvOptions::default(), Tz::UTC).unwrap();
        assert_eq!(columns(&schema), "zip STRING, n BIGINT, at TIMESTAMP(6)");
        assert_eq!((options.delimiter, options.header), (Some(b';'), Some(true)));

        let (schema, _) = infer_csv(
            Block::whole(b"Who,,What,\nid,name,n,\n1,a,2,\n"),
            &CsvOptions::default(),
            Tz::UTC,
        )
        .unwrap();
        assert_eq!(columns(&schema), "id BIGINT, name STRING, n BIGINT");

        let (schema, options) =
            infer_csv(Block::whole(b"a,1.5\nb,2\n"), &CsvOptions::default(), Tz::UTC).unwrap();
        assert_eq!(columns(&schema), "column1 STRING, column2 DOUBLE");
        assert_eq!(options.header, Some(false));
    }

    #[test]
    fn a_word_for_null_does_not_make_text_of_numbers() {
        let sample = Block::whole(b"a,n/a,NA\nb,9,NA\nc,10,DE\n");
        let (schema, options) = infer_csv(sample, &CsvOptions::default(), Tz::UTC).unwrap();
        assert_eq!(columns(&schema), "column1 STRING, column2 BIGINT, column3 STRING");
        assert_eq!(options.header, Some(false));
    }

    #[test]
    fn the_first_line_of_nothing_but_text_is_a_header_only_if_it_shows() {
        let header = |sample: &str, header| {
            let given = CsvOptions { header, ..CsvOptions::default() };
            infer_csv(Block::whole(sample.as_bytes()), &given, Tz::UTC)
                .ok()
                .and_then(|(_, csv)| csv.header)
        };
        assert_eq!(header("name,city\nAnn,Rome\nBo,Oslo\n", None), Some(true));
        assert_eq!(header("Ann,Rome\nBo,Oslo\nCy,Rome\n", None), Some(false));
        assert_eq!(header("Ann,Rome\nBo,Oslo\nCy,Bern\n", None), None);
        assert_eq!(header("Ann,Rome\nBo,Oslo\nCy,Bern\n", Some(false)), Some(false));
    }
}
