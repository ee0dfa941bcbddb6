use std::collections::BTreeMap;
use std::fmt::Debug;

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use rand::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::*;
use crate::messages::Messages;
use crate::{DateOrder, EpochUnit};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    user_id: u32,
    name: Option<String>,
}

fn users() -> Vec<User> {
    vec![User { user_id: 1, name: Some("a".into()) }, User { user_id: 2, name: None }]
}

/// The same whether the input comes at once or byte by byte.
fn read<T: Clone + Debug + PartialEq + Send + 'static>(
    format: &Reading<T>,
    input: &str,
) -> Result<Vec<T>, String> {
    let [whole, dribbled] = [usize::MAX, 1].map(|step| {
        crate::testing::read_strictly(&mut *format.decoder(), input.as_bytes(), step)
            .map(|all| all.concat())
    });
    assert_eq!(whole, dribbled, "{input}");
    whole
}

#[test]
fn json_is_read_however_it_was_saved() {
    for input in [
        "\u{feff}{\"user_id\":1,\"name\":\"a\"}\r\n\r\n{\"user_id\":2}",
        "[\n  {\n    \"name\" : \"a\",\n    \"user_id\": 1\n  },\n  {\"user_id\": 2.0}\n]\n",
        r#"{"USER_ID":"1","Name":"a"}{"User_Id":"no","user_id":2,"NAME":"b","name":null}"#,
        r#"{"x":[{}],"n\u0061me":"\u0061","user_id":1} null {"user_id":2}"#,
    ] {
        assert_eq!(read(&Reading::json(), input), Ok(users()), "{input}");
    }
}

#[test]
fn csv_is_read_however_it_was_saved() {
    for input in [
        "1,a\n2,",
        "\u{feff}1,a\r\n\r\n\"2\",,\r\n",
        "user_id,name\n1,a\n,\nuser_id,name\n2,\n",
        "Name;Note;User ID\na;x,y;1\n;;2\n",
        "Our users\n\nUSER_ID\tNAME\n 1 \ta\n2.0\t\n",
    ] {
        assert_eq!(read(&Reading::csv(), input), Ok(users()), "{input}");
    }
    assert_eq!(read(&Reading::csv(), "1,a\n"), Ok(vec![(1, 'a')]));
    assert_eq!(read(&Reading::csv(), "a;b\n007;1\n"), Ok(vec![json!({"a": "007", "b": 1})]));
}

#[test]
fn a_bad_row_is_reported_with_line_field_and_cause() {
    let (json, csv) = (Reading::<User>::json(), Reading::csv());
    for (format, input, message) in [
        (&json, "\n{\"user_id\":-1}", "line 2, field `user_id`: invalid value: integer `-1`"),
        (
            &json,
            "{\"user_id\":\"1,5\"}",
            "line 1, field `user_id`: cannot read `1,5` as an integer",
        ),
        (&json, "{\"name\":\"a\"}", "line 1: missing field `user_id`"),
        (&json, "{\"user_id\":1,}\n", "line 1: malformed JSON"),
        (&csv, "1,a\nx,b\n", "line 2, field `user_id`: cannot read `x` as an integer"),
        (&csv, "1;a\n", "line 1: the line has 1 field and the table 2; set 'csv.field-delimiter'"),
    ] {
        let error = read(format, input).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn a_time_is_read_in_any_spelling_by_any_type() {
    type Times = (DateTime<Utc>, NaiveDateTime, NaiveDate);
    let at: DateTime<Utc> = "2026-03-01T09:30:00.5Z".parse().unwrap();
    let conventions = Conventions {
        date_order: Some(DateOrder::DayFirst),
        epoch_unit: Some(EpochUnit::Milliseconds),
        decimal_comma: false,
    };
    for time in [
        "2026-03-01 09:30:00.500",
        "2026-03-01T10:30:00.5+01:00",
        "1.3.2026 9:30:00.5",
        "1772357400500",
    ] {
        let input = format!(r#"["{time}","{time}","2026/3/1"]"#);
        let times = read(&Reading::<Times>::json_with(conventions), &input);
        assert_eq!(times, Ok(vec![(at, at.naive_utc(), at.date_naive())]), "{time}");
    }
    assert!(read(&Reading::<NaiveDate>::csv(), "01/02/2026").unwrap_err().contains("'date-order'"));
    assert!(read(&Reading::<NaiveDate>::csv(), "2026-01-02 03:04").is_err());
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Event {
    Idle,
    Pair(u64, f64),
    Wrapped(Box<Event>),
    Named { by_number: BTreeMap<i16, Option<bool>>, anything: Value, text: String },
}

fn random_event(rng: &mut StdRng) -> Event {
    let text: String = (0..rng.random_range(0..50))
        .map(|_| *['a', 'é', '"', '\n', '{'].choose(rng).unwrap())
        .collect();
    match rng.random_range(0..4) {
        0 => Event::Idle,
        1 => Event::Pair(rng.random::<u64>() >> rng.random_range(0..64), rng.random::<f64>() * 1e9),
        2 => Event::Wrapped(Box::new(random_event(rng))),
        _ => Event::Named {
            by_number: (0..rng.random_range(0..3))
                .map(|_| (rng.random(), rng.random::<bool>().then_some(true)))
                .collect(),
            anything: json!([text, {"n": 1.5}]),
            text,
        },
    }
}

fn written<T: 'static>(format: &Writing<T>, rows: &Vec<T>) -> String {
    let (mut encoder, mut lines) = (format.messages(), Messages::lines());
    encoder.encode(rows, &mut lines).unwrap();
    String::from_utf8([encoder.header(), lines.as_bytes()].concat()).unwrap()
}

#[test]
fn what_is_written_is_read_back() {
    let mut rng = StdRng::seed_from_u64(1);
    let events: Vec<_> = (0..300).map(|_| random_event(&mut rng)).collect();
    assert_eq!(read(&Reading::json(), &written(&Writing::json(), &events)), Ok(events));
    assert_eq!(read(&Reading::json(), "123\n45"), Ok(vec![123, 45]));
    let with_header = Writing::csv_with(CsvOptions { header: Some(true), ..CsvOptions::default() });
    assert_eq!(written(&with_header, &users()), "user_id,name\n1,a\n2,\n");
}

#[test]
fn nesting_is_limited_and_fields_that_never_come_are_known() {
    let deep = r#"{"Wrapped":"#.repeat(200) + r#""Idle""# + &"}".repeat(200);
    let unpacked = Reading::<Event>::json().messages().decode(&[Some(deep.as_bytes())]).unwrap();
    assert!(unpacked.bad[0].1.cause.contains("128 deep"));

    let mut decoder = Reading::<User>::json().decoder();
    decoder.read_message(br#"{"user_id":1,"nmae":"a"}"#).unwrap();
    assert_eq!(decoder.absent_columns(), ["name"]);
}

#[test]
fn an_empty_text_in_json_is_no_value_unless_the_type_takes_it() {
    type Optional = (Option<u32>, Option<String>, Option<NaiveDate>, Option<Value>);
    let row: Optional = (None, Some(String::new()), None, Some(json!("")));
    let input = r#"["","","",""]"#.repeat(2);
    assert_eq!(read(&Reading::json(), &input), Ok(vec![row; 2]));
}
