from brainloop.store.content_reader import ContentReader

Contents = ContentReader
