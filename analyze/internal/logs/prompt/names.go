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
	ordinary kind = iota
	// userText is a prompt or an answer, however it is written.
	userText
	// tokenIDs is the same as numbers.
	tokenIDs
	// reply is a body or an output: an answer or a request, unless it is a server's account of an error.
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

// kinds holds the last word of a name, or its last two words joined. They are from the sources of vLLM, SGLang and
// MindIE, and from the APIs of OpenAI, Anthropic, TGI and Triton.
var kinds = func() map[string]kind {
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
			textpreview contentpreview inputpreview outputpreview responsepreview messagepreview promptstr inputstr outputstr`,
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
	endingSize = 4
	endingBits = 12
)

// fourLetterWords end names of two words, so that a separator may come just before their ending.
var fourLetterWords = strings.Fields("body data json diff from toks args head tail said long part ones")

// endings has the last bytes of each name, hashed, and for those a bit for each byte that may come before them.
// It spares nearly every : and = a closer look.
var endings = func() (table [1 << endingBits]uint32) {
	const anyByte = math.MaxUint32
	for name := range kinds {
		switch before := len(name) - endingSize - 1; {
		case before >= 0 && !slices.Contains(fourLetterWords, name[before+1:]):
			table[endingOf([]byte(name))] |= 1 << (name[before] % 32)
		case len(name) >= endingSize:
			table[endingOf([]byte(name))] = anyByte
		}
		// Where the last word is shorter than an ending, a separator is part of that.
		for _, short := range strings.Fields("id ids msg str obj out url tag raw llm yet val") {
			first, found := strings.CutSuffix(name, short)
			if !found {
				continue
			}
			for _, separator := range " \t\n_-.,;\"'({[" {
				table[endingOf([]byte(first+string(separator)+short))] = anyByte
			}
		}
	}
	return table
}()

func endingOf(name []byte) uint32 {
	const lowerCase, scatter = 0x20202020, 0x9e3779b1
	return (binary.LittleEndian.Uint32(name[len(name)-endingSize:]) | lowerCase) * scatter >> (32 - endingBits)
}

func isLetter(c byte) bool { return (c|0x20)-'a' < 26 }
func isUpper(c byte) bool  { return c-'A' < 26 }
func isDigit(c byte) bool  { return c-'0' < 10 }

// isWordByte takes any byte outside ASCII for part of a letter.
func isWordByte(c byte) bool { return isLetter(c) || isDigit(c) || c == '_' || c >= 0x80 }

// nameEnd returns where a name ends in the text before a : or =.
func nameEnd(before []byte) int {
	const maxRemark = 32 // A remark or an index may follow the name, as in "prompt (truncated):".
	end := len(before)
	from := max(end-maxRemark, 0)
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

// mayEndAName is the quick test of the text that ends with a name.
func mayEndAName(text []byte) bool {
	return len(text) <= endingSize || endings[endingOf(text)]>>(text[len(text)-endingSize-1]%32)&1 != 0
}

// isModulePath reports whether a text ends with the name of a logger or a module, such as smg::response.
func isModulePath(text []byte) bool {
	start := len(text)
	for start > 0 && len(text)-start < maxLook && (isWordByte(text[start-1]) || text[start-1] == '.') {
		start--
	}
	return bytes.HasSuffix(text[:start], []byte("::")) ||
		bytes.HasPrefix(text[start:], []byte("sglang.")) || bytes.HasPrefix(text[start:], []byte("vllm."))
}

// name is that of a field.
type name struct {
	start    int
	kind     kind
	word     []byte // the last
	previous []byte // the word before that, if only a space or the like parts them
	isQuoted bool
	// isAlone is false if the word before it belongs to the same name or sentence.
	isAlone bool
}

// nameBefore reads the name that ends where a text does.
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
	n.isAlone = len(n.previous) == 0 || isUpper(n.previous[len(n.previous)-1]) // A level is in capitals.
	n.kind = kindOf(n.previous, n.word)
	return n
}

// wordStart goes back over one word, in lower case, in capitals or in camel case.
func wordStart(text []byte, end int) int {
	const maxWord = 24
	start := end
	for start > 0 && end-start < maxWord && isLetter(text[start-1]) {
		start--
		if isUpper(text[start]) && start > 0 && !isUpper(text[start-1]) {
			break
		}
	}
	return start
}

// notOfUsers holds the pairs of words that only end like a name of user text.
var notOfUsers = setOf(`perprompt numprompts maxinput maxoutput numtokens maxtokens specialtokens addedtokens
	eostokens scheduledtokens computedtokens
	commandoutput compileroutput buildoutput processoutput timeout timedout scheduleroutput
	operatingsystem filesystem commandarguments unrecognizedarguments invalidchoice beforecompletion gotcompletion
	withcompletion sendcompletion recvcompletion workcompletion`)

func kindOf(previous, word []byte) kind {
	var buffer [64]byte
	pair := append(append(buffer[:0], previous...), word...)
	for i := range pair {
		pair[i] |= 0x20
	}
	if k := kinds[string(pair)]; k != ordinary {
		return k
	}
	k := kinds[string(pair[len(previous):])]
	if k != ordinary && notOfUsers[string(pair)] {
		return ordinary
	}
	return k
}

func (n name) is(word string) bool { return strings.EqualFold(string(n.word), word) }

func (n name) follows(words map[string]bool) bool { return words[strings.ToLower(string(n.previous))] }

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}
