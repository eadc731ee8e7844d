package prompt

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strings"
)

// kind is what a field's name says of its value.
type kind int

const (
	// ordinary names have values that stay readable.
	ordinary kind = iota
	// userText is a prompt or an answer, however it is written.
	userText
	// tokenIDs is a prompt or an answer written as numbers.
	tokenIDs
	// reply is a body or an output: an answer or a request, unless it is a server's description of an error.
	reply
	// enclosedText is user text if it is in quotes or brackets. The same word also ends ordinary sentences.
	enclosedText
	// object is a request or a result if it is in brackets.
	object
	// speaker is followed by a prompt or an answer in a transcript, and by a name or an id elsewhere.
	speaker
	// quotedProse is user text if it is a sentence in quotes. Loggers use the same name for their own data.
	quotedProse
	// sentenceEnd is followed by user text if the sentence that it ends is about a prompt.
	sentenceEnd
	// parserEcho ends a sentence after which a tool-call parser repeats the model's answer, whatever that begins with.
	parserEcho
)

// kindsByName is keyed by the last word of a name, or by its last two words joined. The names are from the sources of
// vLLM, SGLang and MindIE, and from the APIs of OpenAI, Anthropic, TGI and Triton.
var kindsByName = func() map[string]kind {
	byName := map[string]kind{}
	for k, names := range map[kind]string{
		userText: `prompt prompts messages content contents text texts input inputs query queries question answer
			answers completion instruction instructions conversation transcript utterance inputvalue keystring
			usermessage usermsg systemmessage assistantmessage chatmessage lastmessage chathistory
			requestbody reqbody requestdata requestpayload requestjson postdata msgbody jsondata
			modeloutput rawoutput llmoutput modelresponse llmresponse argumentsdiff argumentdiff
			modelreplied modelanswered modelresponded modelsaid llmreplied llmanswered llmresponded llmsaid
			assistantreplied assistantsaid userasked usersaid userwrote promptpreview promptsnippet
			promptprefix promptexcerpt promptsample prompttruncated prompthead prompttail promptraw
			textpreview contentpreview inputpreview outputpreview responsepreview messagepreview
			promptstr inputstr outputstr`,
		tokenIDs: `tokenid tokenids inputids outputids promptids fillids decodeids draftids inputtoks tokens
			logprobs embedding embeddings embeds`,
		reply: `body payload response responses reply output outputs resp`,
		enclosedText: `choices delta reasoning thinking refusal arguments toolcalls tools functions documents history
			suffix system stop stopreason matched badwords regex grammar ebnf choice schema structuraltag
			responseformat structuredoutputs guideddecoding guidedjson extraargs imagedata audiodata videodata
			imageurl audiourl videourl audio textgenerated generated piece chunk parts`,
		object:      `obj out json`,
		speaker:     `user human assistant request`,
		quotedProse: `context`,
		sentenceEnd: `toolong tomodel themodel tollm thellm toengine theengine toserver theserver tobackend`,
		parserEcho: `callfrom callvalue callpayload detailsfrom jsonpart errorplaceholder allliterals streamedyet
			newones andparse streamingincrement outputmessage argumentsreceived calltuples argval`,
	} {
		for name := range strings.FieldsSeq(names) {
			byName[name] = k
		}
	}
	return byName
}()

const (
	// suffixSize is how many of a name's last bytes are hashed, as one uint32.
	suffixSize     = 4
	suffixHashBits = 12
)

// fourLetterWords are the last words of two-word names that are exactly one suffix long, so that a separator of any
// kind may come just before the suffix.
var fourLetterWords = strings.Fields("body data json diff from toks args head tail said long part ones")

// suffixFilter rules out nearly every : and = without parsing the name before it. It is indexed by the hash of a name's
// suffix, and has a bit for each byte that may come before that suffix.
var suffixFilter = func() (table [1 << suffixHashBits]uint32) {
	const anyByte = math.MaxUint32
	for name := range kindsByName {
		switch before := len(name) - suffixSize - 1; {
		case before >= 0 && !slices.Contains(fourLetterWords, name[before+1:]):
			table[suffixHash([]byte(name))] |= 1 << (name[before] % 32)
		case len(name) >= suffixSize:
			table[suffixHash([]byte(name))] = anyByte
		}
		// Where the last word is shorter than a suffix, the suffix includes the separator before it.
		for _, short := range strings.Fields("id ids msg str obj out url tag raw llm yet val") {
			first, found := strings.CutSuffix(name, short)
			if !found {
				continue
			}
			for _, separator := range " \t\n_-.,;\"'({[" {
				table[suffixHash([]byte(first+string(separator)+short))] = anyByte
			}
		}
	}
	return table
}()

// suffixHash hashes the last suffixSize bytes of a name, ignoring their case.
func suffixHash(name []byte) uint32 {
	const lowerCase, hashMultiplier = 0x20202020, 0x9e3779b1
	suffix := binary.LittleEndian.Uint32(name[len(name)-suffixSize:]) | lowerCase
	return suffix * hashMultiplier >> (32 - suffixHashBits)
}

func isLetter(c byte) bool { return (c|0x20)-'a' < 26 }
func isUpper(c byte) bool  { return c-'A' < 26 }
func isDigit(c byte) bool  { return c-'0' < 10 }

// isWordByte reports whether a byte can be part of a word. Any byte outside ASCII is taken for part of a letter.
func isWordByte(c byte) bool { return isLetter(c) || isDigit(c) || c == '_' || c >= 0x80 }

// nameEnd takes the text before a : or =, and returns the offset at which the field's name ends in it.
func nameEnd(before []byte) int {
	const maxRemarkSize = 32 // A remark or an index may follow the name, as in "prompt (truncated):".
	end := len(before)
	from := max(end-maxRemarkSize, 0)
	switch before[end-1] {
	case ')':
		end = from + max(bytes.LastIndexByte(before[from:], '('), 0)
	case ']':
		unindexed := bytes.TrimRight(before[from:end-1], "0123456789")
		if bytes.HasSuffix(unindexed, []byte("[")) {
			end = from + len(unindexed) - 1
		}
	}
	for end > 0 && (before[end-1] == ' ' || isQuote(before[end-1]) || before[end-1] == '\\') {
		end--
	}
	return end
}

// mayEndAName is a fast test of whether a text may end with one of the names in kindsByName. It never gives a false
// negative.
func mayEndAName(text []byte) bool {
	return len(text) <= suffixSize || suffixFilter[suffixHash(text)]>>(text[len(text)-suffixSize-1]%32)&1 != 0
}

// isModulePath reports whether a text ends with the name of a logger or a module, such as smg::response.
func isModulePath(text []byte) bool {
	start := len(text)
	for start > 0 && len(text)-start < maxLookSize && (isWordByte(text[start-1]) || text[start-1] == '.') {
		start--
	}
	return bytes.HasSuffix(text[:start], []byte("::")) ||
		bytes.HasPrefix(text[start:], []byte("sglang.")) || bytes.HasPrefix(text[start:], []byte("vllm."))
}

// name is the name of a field, which may have several words.
type name struct {
	// start is the offset of word, which is the name's last word.
	start int
	word  []byte
	// previous is the word before that, if only a space, an underscore, a dash or a dot separates them.
	previous []byte
	kind     kind
	// isQuoted is set if the name is in quotes, as in JSON.
	isQuoted bool
	// isAlone is false if the previous word belongs to the same name or sentence.
	isAlone bool
}

// nameBefore parses the name with which a text ends.
func nameBefore(text []byte) name {
	var n name
	end := len(text)
	n.start = wordStart(text, end)
	n.word = text[n.start:end]
	end = n.start
	if end > 0 && (text[end-1] == ' ' || text[end-1] == '_' || text[end-1] == '-' || text[end-1] == '.') {
		end--
	}
	n.previous = text[wordStart(text, end):end]
	// A previous word in capitals is the line's level.
	n.isAlone = len(n.previous) == 0 || isUpper(n.previous[len(n.previous)-1])
	n.kind = kindOfName(n.previous, n.word)
	return n
}

// wordStart returns where the word begins that ends at an offset. The word may be in lower case, in capitals, or one
// word of a name in camel case.
func wordStart(text []byte, end int) int {
	const maxWordSize = 24
	start := end
	for start > 0 && end-start < maxWordSize && isLetter(text[start-1]) {
		start--
		if isUpper(text[start]) && start > 0 && !isUpper(text[start-1]) {
			break
		}
	}
	return start
}

// notUserText holds the pairs of words that end like the name of a private field, but are not one.
var notUserText = setOf(`perprompt numprompts maxinput maxoutput numtokens maxtokens specialtokens addedtokens
	eostokens scheduledtokens computedtokens
	commandoutput compileroutput buildoutput processoutput timeout timedout scheduleroutput
	operatingsystem filesystem commandarguments unrecognizedarguments invalidchoice beforecompletion gotcompletion
	withcompletion sendcompletion recvcompletion workcompletion`)

// kindOfName looks up a name by its last two words, and failing that by its last word.
func kindOfName(previous, word []byte) kind {
	var buffer [64]byte
	pair := append(append(buffer[:0], previous...), word...)
	for i := range pair {
		pair[i] |= 0x20 // This makes a letter lower case.
	}
	if k := kindsByName[string(pair)]; k != ordinary {
		return k
	}
	k := kindsByName[string(pair[len(previous):])]
	if k != ordinary && notUserText[string(pair)] {
		return ordinary
	}
	return k
}

// is reports whether the name's last word is the given one, in any case.
func (n name) is(word string) bool { return strings.EqualFold(string(n.word), word) }

// follows reports whether the word before the name's last word is in a set.
func (n name) follows(words map[string]bool) bool { return words[strings.ToLower(string(n.previous))] }

// setOf returns the set of the words in a text.
func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}
