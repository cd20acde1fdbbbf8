dyn_test(text_test SOURCES chat_test.cpp fixtures.cpp text_stream_test.cpp tokenizer_test.cpp LINKS dyn_text)
