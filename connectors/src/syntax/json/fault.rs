//! Why a JSON row could not be read.

use crate::syntax::excerpt;

/// The fault is boxed so that a position and a fault both return in registers.
pub type Scan<T> = Result<T, Box<Fault>>;

#[derive(Debug)]
pub struct Fault {
    pub cause: String,
    /// Where in the block. At its end, more input could mend the row.
    pub at: usize,
    /// The field, with dots between the names of nested ones.
    pub field: Option<String>,
}

impl Fault {
    #[cold]
    pub fn new(cause: String, at: usize) -> Box<Self> {
        Box::new(Self { cause, at, field: None })
    }

    #[cold]
    pub fn malformed(cause: String, at: usize) -> Box<Self> {
        Self::new(format!("malformed JSON: {cause}"), at)
    }

    #[cold]
    pub fn expected(what: &str, bytes: &[u8], at: usize) -> Box<Self> {
        let rest = bytes.get(at..).unwrap_or_default();
        let found = match rest.iter().take(200).take_while(|b| !matches!(b, b'\n' | b'\r')).count()
        {
            0 if rest.is_empty() => "the end of the input".into(),
            0 => "the end of the line".into(),
            length => excerpt(&rest[..length]),
        };
        Self::malformed(format!("expected {what}, found {found}"), at)
    }

    #[cold]
    pub fn within(mut self: Box<Self>, name: &str) -> Box<Self> {
        self.field = Some(match self.field.take() {
            Some(inner) => format!("{name}.{inner}"),
            None => name.into(),
        });
        self
    }
}
