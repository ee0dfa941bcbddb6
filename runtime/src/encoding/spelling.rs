//! Writes a traced type much as Rust would. Checkpoints store this text, so it must never change.

use serde_reflection::{ContainerFormat, Format, Named, Registry, VariantFormat};

/// Stands for what tracing did not reach.
const UNKNOWN: &str = "?";

pub(super) struct Speller<'a> {
    containers: &'a Registry,
    /// A struct or enum is spelled out once, and after that given by its place here.
    seen: Vec<String>,
    /// The places of those that are being spelled.
    open: Vec<usize>,
    /// One of them holds itself, or another form of the same generic type, which looks the same.
    pub is_recursive: bool,
}

impl<'a> Speller<'a> {
    pub fn new(containers: &'a Registry) -> Self {
        Self { containers, seen: Vec::new(), open: Vec::new(), is_recursive: false }
    }

    pub fn format(&mut self, format: &Format) -> String {
        let primitive = match format {
            Format::Variable(it) => {
                return it.borrow().as_ref().map_or(UNKNOWN.into(), |it| self.format(it));
            }
            Format::TypeName(name) => return self.named(name),
            Format::Option(value) => return format!("Option<{}>", self.format(value)),
            Format::Seq(item) => return format!("Vec<{}>", self.format(item)),
            Format::Map { key, value } => {
                return format!("Map<{}, {}>", self.format(key), self.format(value));
            }
            Format::Tuple(fields) => return self.tuple(fields),
            Format::TupleArray { content, size } => {
                return self.tuple(&vec![(**content).clone(); *size]);
            }
            Format::Unit => "()",
            Format::Bool => "bool",
            Format::I8 => "i8",
            Format::I16 => "i16",
            Format::I32 => "i32",
            Format::I64 => "i64",
            Format::I128 => "i128",
            Format::U8 => "u8",
            Format::U16 => "u16",
            Format::U32 => "u32",
            Format::U64 => "u64",
            Format::U128 => "u128",
            Format::F32 => "f32",
            Format::F64 => "f64",
            Format::Char => "char",
            Format::Str => "String",
            Format::Bytes => "Bytes",
        };
        primitive.into()
    }

    pub fn named(&mut self, name: &str) -> String {
        if let Some(place) = self.seen.iter().position(|seen| seen == name) {
            self.is_recursive |= self.open.contains(&place);
            return format!("#{}", place + 1);
        }
        self.open.push(self.seen.len());
        self.seen.push(name.to_owned());
        let spelled = match self.containers.get(name) {
            None => UNKNOWN.into(),
            Some(ContainerFormat::UnitStruct) => "()".into(),
            Some(ContainerFormat::NewTypeStruct(field)) => format!("({})", self.format(field)),
            Some(ContainerFormat::TupleStruct(fields)) => self.tuple(fields),
            Some(ContainerFormat::Struct(fields)) => self.fields(fields),
            Some(ContainerFormat::Enum(variants)) => {
                let variants =
                    variants.values().map(|it| it.name.clone() + &self.variant(&it.value));
                format!("enum {{{}}}", list(variants))
            }
        };
        self.open.pop();
        spelled
    }

    fn variant(&mut self, variant: &VariantFormat) -> String {
        match variant {
            VariantFormat::Variable(it) => {
                it.borrow().as_ref().map_or(UNKNOWN.into(), |it| self.variant(it))
            }
            VariantFormat::Unit => String::new(),
            VariantFormat::NewType(field) => format!("({})", self.format(field)),
            VariantFormat::Tuple(fields) => self.tuple(fields),
            VariantFormat::Struct(fields) => self.fields(fields),
        }
    }

    fn tuple(&mut self, fields: &[Format]) -> String {
        format!("({})", list(fields.iter().map(|field| self.format(field))))
    }

    fn fields(&mut self, fields: &[Named<Format>]) -> String {
        let fields = fields.iter().map(|it| format!("{}: {}", it.name, self.format(&it.value)));
        format!("{{{}}}", list(fields))
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
