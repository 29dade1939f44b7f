//! Reads the text form of a parse tree, as PostgreSQL stores it for a view or a function's body.
//!
//! A node is written `{KIND :field value :field (value value)}`. Trees can be thousands of levels deep, so
//! the nodes are kept in one list and nothing here recurses.

/// A parsed tree. Each node comes directly before its descendants.
pub(super) struct Tree<'a> {
    nodes: Vec<Parsed<'a>>,
}

struct Parsed<'a> {
    kind: &'a str,
    parent: Option<usize>,
    /// The index after its last descendant.
    end: usize,
    /// Each value with the name of its field. A list gives one entry for each item.
    values: Vec<(&'a str, Value<'a>)>,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Word(&'a str),
    Node(usize),
}

/// One node of a [`Tree`].
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    tree: &'a Tree<'a>,
    index: usize,
}

impl<'a> Tree<'a> {
    /// `None` means that the braces do not match.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let (mut nodes, mut tokens) = (Vec::<Parsed<'a>>::new(), tokens(text));
        // The nodes that have begun and not ended, each with the field that is being read.
        let mut open: Vec<(usize, &str)> = Vec::new();
        // A name such as `:x` is not escaped, so only its place tells it from a field's name.
        let mut value_is_due = false;
        while let Some(token) = tokens.next() {
            let is_field = token.starts_with(':') && !value_is_due;
            value_is_due = is_field;
            match (token, open.last_mut()) {
                ("{", enclosing) => {
                    let (index, enclosing) = (nodes.len(), enclosing.map(|it| *it));
                    if let Some((parent, field)) = enclosing {
                        nodes[parent].values.push((field, Value::Node(index)));
                    }
                    let parent = enclosing.map(|(parent, _)| parent);
                    nodes.push(Parsed { kind: tokens.next()?, parent, end: index, values: Vec::new() });
                    open.push((index, ""));
                }
                ("}", _) => {
                    let (ended, _) = open.pop()?;
                    nodes[ended].end = nodes.len();
                }
                ("(" | ")" | "<>", _) | (_, None) => {}
                (_, Some((_, field))) if is_field => *field = &token[1..],
                (_, Some((index, field))) => nodes[*index].values.push((field, Value::Word(token))),
            }
        }
        (open.is_empty() && !nodes.is_empty()).then_some(Self { nodes })
    }

    pub(super) fn root(&self) -> Node<'_> {
        Node { tree: self, index: 0 }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.nodes.len()).map(|index| Node { tree: self, index })
    }
}

impl<'a> Node<'a> {
    /// Such as `FUNCEXPR`.
    pub(super) fn kind(self) -> &'a str {
        self.tree.nodes[self.index].kind
    }

    pub(super) fn parent(self) -> Option<Self> {
        self.tree.nodes[self.index].parent.map(|index| Self { index, ..self })
    }

    /// This node and all below it.
    pub(super) fn subtree(self) -> impl Iterator<Item = Self> {
        (self.index..self.tree.nodes[self.index].end).map(move |index| Self { index, ..self })
    }

    pub(super) fn word(self, field: &str) -> Option<&'a str> {
        self.words(&[field]).next()
    }

    pub(super) fn number(self, field: &str) -> Option<u32> {
        self.numbers(&[field]).next()
    }

    /// The numbers in all of these fields, without the letters that say what kind of list a field is.
    pub(super) fn numbers(self, fields: &[&str]) -> impl Iterator<Item = u32> {
        self.words(fields).filter_map(|word| word.parse().ok())
    }

    pub(super) fn words(self, fields: &[&str]) -> impl Iterator<Item = &'a str> {
        self.values(fields).filter_map(|value| if let Value::Word(word) = value { Some(word) } else { None })
    }

    /// The nodes in all of these fields.
    pub(super) fn children(self, fields: &[&str]) -> impl Iterator<Item = Self> {
        self.values(fields).filter_map(move |value| match value {
            Value::Node(index) => Some(Self { index, ..self }),
            Value::Word(_) => None,
        })
    }

    /// The type of the value that this expression gives, if the node says it.
    pub(super) fn result_type(self) -> Option<u32> {
        let fields = [
            "vartype",
            "consttype",
            "paramtype",
            "aggtype",
            "wintype",
            "refrestype",
            "funcresulttype",
            "opresulttype",
            "resulttype",
            "casetype",
            "array_typeid",
            "row_typeid",
            "coalescetype",
            "minmaxtype",
            "typeId",
            "typid",
        ];
        self.numbers(&fields).next()
    }

    /// Every type that the node names: its result's, or those of the columns that it defines.
    pub(super) fn types(self) -> impl Iterator<Item = u32> {
        self.result_type().into_iter().chain(self.numbers(&["coltypes", "funccoltypes"]))
    }

    fn values(self, fields: &[&str]) -> impl Iterator<Item = Value<'a>> {
        let values = self.tree.nodes[self.index].values.iter();
        values.filter(|(field, _)| fields.contains(field)).map(|(_, value)| *value)
    }
}

/// Splits at white space and around brackets. A backslash makes the next character part of the word.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches([' ', '\n', '\t']);
        let mut is_escaped = false;
        let ends_word = |byte: u8| {
            let ends = !is_escaped && b" \n\t(){}".contains(&byte);
            is_escaped = !is_escaped && byte == b'\\';
            ends
        };
        let length = text.bytes().position(ends_word).unwrap_or(text.len());
        let token;
        (token, text) = text.split_at_checked(length.max(1))?;
        Some(token)
    })
}
