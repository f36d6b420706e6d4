//! The numbers of the fields that are read or written without the generated code, by message.

/// Makes a module of constants for each message, and a list of them all for the test.
macro_rules! numbers {
    ($($message:ident { $($field:ident = $number:literal),+ })+) => {
        $(pub mod $message { $(pub const $field: u32 = $number;)+ })+

        #[cfg(test)]
        const ALL: &[(&str, &str, u32)] =
            &[$($((stringify!($message), stringify!($field), $number)),+),+];
    };
}

numbers! {
    event {
        ID = 1, HOOK = 2, PROFILE = 3, SESSION_ID = 4, TURN_ID = 5, CALL_ID = 6,
        PARENT_SESSION_ID = 7, TOOL = 8, TIME_UNIX_NANO = 9, SOURCE = 10, PAYLOAD = 11,
        OMITTED_FIELDS = 12, SYNTHETIC = 13, CLOSE_REASON = 14, LATE = 15, DECISION = 16,
        CALLBACK_DEPTH = 17
    }
    source { ID = 1, CWD = 2, LABELS = 3 }
    broker_frame { DELIVERY = 2 }
    delivery { ID = 1, EVENT = 2, CALL = 3, RESUMES = 4, FOLLOWING = 5 }
    decide_stream_request { CALL_ID = 1, REQUEST = 2 }
    decide_request { EVENT = 1 }
    publish_request { FIRST_SEQUENCE = 2, ENTRIES = 3, RESTATED = 4 }
    entry { EVENT = 1 }
    open_session { TURNS = 7 }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    #[test]
    fn each_number_is_that_of_the_contract() {
        let files = FileDescriptorSet::decode(crate::DESCRIPTORS).unwrap().file;
        let messages: Vec<_> = files.iter().flat_map(|file| &file.message_type).collect();
        for &(message, field, number) in super::ALL {
            let name = message.replace('_', "");
            let described = messages
                .iter()
                .filter(|described| described.name().eq_ignore_ascii_case(&name))
                .flat_map(|described| &described.field)
                .find(|described| described.name().eq_ignore_ascii_case(field));
            let described = described.map(|described| described.number().cast_unsigned());
            assert_eq!(described, Some(number), "{message}.{field}");
        }
    }
}
