package logs_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/width"

	"github.com/kernelight/kernelight/analyze/internal/logs"
	"github.com/kernelight/kernelight/fixtures/logtext"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
)

const crashLog = "[2026-03-02 09:00:00 TP0] Decode batch, #running-req: 2, token usage: 0.10, " +
	`gen throughput (token/s): 90.00, #queue-req: 0
[2026-03-02 09:00:01 TP3] Scheduler hit an exception: Traceback (most recent call last):
  File "/app/model.py", line 9, in forward
    retry_on("Address already in use")
RuntimeError: CUDA error: an illegal memory access was encountered 推理失败
[2026-03-02 09:00:02] Received sigquit from a child process.
`

var (
	utf16LE = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	utf16BE = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
)

func encode(t *testing.T, e encoding.Encoding, text string) string {
	t.Helper()
	encoded, err := e.NewEncoder().String(text)
	testenv.Must(t, err)
	return encoded
}

// mapLines changes each line of a log. The function gets the line with its line end.
func mapLines(log string, change func(line string) string) string {
	var changed strings.Builder
	for line := range strings.Lines(log) {
		changed.WriteString(change(line))
	}
	return changed.String()
}

// asDockerRecord returns a line as Docker stores it in a container's JSON file.
func asDockerRecord(line string) string {
	text, _ := json.Marshal(line) // A string cannot fail.
	return fmt.Sprintf(`{"log":%s,"stream":"stderr","time":"2026-03-02T09:00:01.5Z"}`+"\n", text)
}

// diagnoseIn diagnoses one log in a named encoding, and returns the error of reading it.
func diagnoseIn(t *testing.T, encoding, log string) (*logs.Diagnosis, error) {
	t.Helper()
	d, err := logs.NewDiagnoser(t.Context())
	testenv.Must(t, err)
	d.Encoding = encoding
	err = d.Read(t.Context(), "a.log", strings.NewReader(log))
	return d.Diagnose(), err
}

func TestALogIsReadInAnyForm(t *testing.T) {
	t.Parallel()
	prefixed := func(prefix string) string {
		return mapLines(crashLog, func(line string) string { return prefix + line })
	}
	for name, test := range map[string]struct{ log, encoding string }{
		"plain":            {log: crashLog},
		"gzip":             {log: testenv.Gzip(t, crashLog)},
		"zstd":             {log: string(zstd.EncodeTo(nil, []byte(crashLog)))},
		"no last line end": {log: strings.TrimSpace(crashLog)},
		"CRLF":             {log: strings.ReplaceAll(crashLog, "\n", "\r\n")},
		"full-width":       {log: width.Widen.String(crashLog)},
		"after zeros":      {log: strings.Repeat("\x00", 50_000) + crashLog},
		"colours":          {log: strings.ReplaceAll(crashLog, "illegal", "\x1b[1;31millegal\x1b[0m")},
		"progress bar":     {log: strings.Replace(crashLog, "Runtime", " 5%|\r 9%|\rRuntime", 1)},

		"UTF-8 with a BOM":      {log: "\ufeff" + crashLog},
		"UTF-16 with a BOM":     {log: encode(t, utf16LE, "\ufeff"+crashLog)},
		"a BOM wins":            {log: "\ufeff" + crashLog, encoding: "gbk"},
		"GBK":                   {log: encode(t, simplifiedchinese.GBK, crashLog), encoding: "gbk"},
		"UTF-16 with no BOM":    {log: encode(t, utf16LE, crashLog), encoding: "utf-16le"},
		"big-endian and no BOM": {log: encode(t, utf16BE, crashLog), encoding: "utf-16be"},

		"Ray":           {log: prefixed("(Actor pid=4, ip=198.51.100.7) ")},
		"Compose":       {log: prefixed("llm-1  | ")},
		"kubectl":       {log: prefixed("[pod/a/b] ")},
		"syslog":        {log: prefixed("Mar  2 09:00:01 gpu7 llm[4]: ")},
		"containerd":    {log: prefixed("2026-03-02T09:00:01.5Z stderr F ")},
		"Docker's file": {log: mapLines(crashLog, asDockerRecord)},
	} {
		t.Run(name, func(t *testing.T) {
			d, err := diagnoseIn(t, test.encoding, test.log)
			testenv.Must(t, err)
			requireFindings(t, d, "cuda-illegal-access")
			if got := trace.OptionalFrom(d.RootCause.Rank); got != trace.Some(3) {
				t.Errorf("got the rank %v, want 3", got)
			}
			cause := d.RootCause.Evidence[0]
			if cause.Line != 5 {
				t.Errorf("got the cause in line %d, want 5", cause.Line)
			}
			if want := "illegal memory access was encountered 推理失败"; !strings.HasSuffix(cause.Text, want) {
				t.Errorf("got the text %q, want it to end in %q", cause.Text, want)
			}
			if d.Logs[0].Lines != 6 {
				t.Errorf("got %d lines, want 6", d.Logs[0].Lines)
			}
			if !hasEvidence(d.RootCause, "consequence", "sigquit") {
				t.Errorf("got\n%s\nwant the sigquit as a consequence", diagnosisText(t, d))
			}
			if len(d.Caveats) > 0 {
				t.Errorf("got the caveats %q, want none", d.Caveats)
			}
		})
	}
}

func TestWhatIsNotALogIsRefused(t *testing.T) {
	t.Parallel()
	noise := make([]byte, 20_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It never fails.
	for name, test := range map[string]struct {
		content string
		want    error
	}{
		"noise":                 {string(noise), logs.ErrNotText},
		"zeros":                 {strings.Repeat("\x00", 9000), logs.ErrNotText},
		"float32 ones":          {strings.Repeat("\x00\x00\x80\x3f", 3000), logs.ErrNotText},
		"small int32 numbers":   {strings.Repeat("\x40\x00\x00\x00", 3000), logs.ErrNotText},
		"zip":                   {"PK\x03\x04\x14\x00\x01\x00\x08\x00\x02", textio.ErrArchive},
		"UTF-16 with no BOM":    {encode(t, utf16LE, crashLog), textio.ErrNotUTF8},
		"big-endian and no BOM": {encode(t, utf16BE, crashLog), textio.ErrNotUTF8},
	} {
		if _, err := diagnoseIn(t, "", test.content); !errors.Is(err, test.want) {
			t.Errorf("%s: got the error %v, want %v", name, err, test.want)
		}
	}
}

func TestUTF8IsRefusedAsUTF16(t *testing.T) {
	t.Parallel()
	_, err := diagnoseIn(t, "utf-16le", crashLog)
	if want := "it is not in utf-16le"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

// These are the Chinese phrases of the built-in rules.
var chineseFailures = strings.Fields(`共享内存不足 地址已在使用 已杀死 打开的文件过多 拒绝连接 显存不足 模型不存在 段错误
	空间不足 端口已被占用 设备上没有空间 请求超时 连接被拒绝`)

func TestALogInGBKIsNotHealthyWithoutItsEncoding(t *testing.T) {
	t.Parallel()
	for _, failure := range chineseFailures {
		d := diagnoseLog(t, encode(t, simplifiedchinese.GBK, nextRecord+failure+"\n"))
		if d.Status != "incomplete" {
			t.Errorf("%s: got the status %s, want incomplete", failure, d.Status)
		}
		text := diagnosisText(t, d)
		for _, want := range []string{"first in line 2", "--encoding"} {
			if !strings.Contains(text, want) {
				t.Errorf("%s: got\n%s\nwant %q", failure, text, want)
			}
		}
	}
}

func TestInvalidBytesGiveACaveatAndChangeNoDiagnosis(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ log, encoding, want string }{
		"a truncated character": {log: appInfo + "loaded 推理\xe5\xa4\n" + nextRecord, want: "healthy"},
		"stray bytes":           {log: appInfo + "caf\xe9 \xff\n" + nextRecord, want: "healthy"},
		"garbage, named UTF-8":  {log: appInfo + "\xff\xfe\xfd\xfc\xfb\n", encoding: "utf-8", want: "healthy"},
		"garbage and a cause":   {log: appInfo + "\xff\xfe\xfd\xfc\xfb\n" + deviceFull + "\n", want: "explained"},
		"a cause in GBK":        {log: encode(t, simplifiedchinese.GBK, crashLog), want: "explained"},
	} {
		d, err := diagnoseIn(t, test.encoding, test.log)
		testenv.Must(t, err)
		if d.Status != test.want {
			t.Errorf("%s: got the status %s, want %s", name, d.Status, test.want)
		}
		if len(d.Unread) > 0 {
			t.Errorf("%s: got the unread logs %v, want none", name, d.Unread)
		}
		if got := strings.Join(d.Caveats, " "); !strings.Contains(got, "--encoding") {
			t.Errorf("%s: got the caveats %q, want one that names --encoding", name, got)
		}
	}
}

func TestAValueAfterAnUnreadableLabelIsMasked(t *testing.T) {
	t.Parallel()
	for label := range strings.FieldsSeq("密码 密钥 口令 令牌 提示词 用户输入 输入文本 模型输出 回答 回复") {
		for _, separator := range []string{"：", ": ", "=", "是", "为"} {
			log := encode(t, simplifiedchinese.GBK, appError+"KeyError: "+label+separator+"my zebra\n")
			for _, got := range []string{diagnosisText(t, diagnoseLog(t, log)), logs.MaskSecrets(log)} {
				if strings.Contains(got, "zebra") {
					t.Errorf("%s%s: got the value in\n%s", label, separator, got)
				}
			}
		}
	}
}

// Some pairs of GBK bytes are valid UTF-8 by chance, so the characters that they stand for could be recovered.
func TestAPromptInGBKIsMaskedWithItsLabel(t *testing.T) {
	t.Parallel()
	private := encode(t, simplifiedchinese.GBK, "医院")
	log := encode(t, simplifiedchinese.GBK, appError+"KeyError: 提示词：他去医院\n")
	if got := logs.MaskSecrets(log); strings.Contains(got, private) {
		t.Errorf("got %q, want it without the prompt's bytes %q", got, private)
	}
}

func TestALogThatIsCutShortCountsThatFar(t *testing.T) {
	t.Parallel()
	whole := testenv.Gzip(t, string(logtext.NewHealthy(1, time.Now()).Append([]byte(crashLog), 500)))
	d := diagnoseLog(t, whole[:len(whole)/2])
	requireFindings(t, d, "cuda-illegal-access log-not-read")
	if len(d.Caveats) != 1 || !strings.Contains(d.Caveats[0], "only to line") {
		t.Errorf("got the caveats %q, want one that says how far the log was read", d.Caveats)
	}
}

// Logs are read in blocks of 1 MiB, and lines in rows of 4 KiB.
func TestACauseIsFoundOnceWhereverTheLogIsSplit(t *testing.T) {
	t.Parallel()
	const phrase = "an illegal memory access was encountered "
	dots := func(count int) string { return strings.Repeat(".", count) }
	for name, log := range map[string]string{
		"a wrap at a block's end": strings.Repeat(dots(1023)+"\n", 1023) + dots(1000) +
			"an illegal mem\nory access was encountered\n" + strings.Repeat(".\n", 5000),
		"a row's end":          dots(4096-12) + phrase,
		"a line of two blocks": dots(1<<20-12) + phrase + dots(1<<14),
	} {
		t.Run(name, func(t *testing.T) {
			d := diagnoseLog(t, log)
			requireFindings(t, d, "cuda-illegal-access")
			cause := d.RootCause.Evidence[0]
			if cause.Count != 1 {
				t.Errorf("got a count of %d, want 1", cause.Count)
			}
			before, _, _ := strings.Cut(log, "an ill")
			if want := int64(strings.Count(before, "\n") + 1); cause.Line != want {
				t.Errorf("got line %d, want %d", cause.Line, want)
			}
			if len(cause.Text) > 500 {
				t.Errorf("got a text of %d bytes, want at most 500", len(cause.Text))
			}
			if !strings.Contains(cause.Text, "illegal mem") {
				t.Errorf("got the text %q, want the phrase in it", cause.Text)
			}
		})
	}
}

func BenchmarkReadHealthyLog(b *testing.B) {
	log := logtext.NewHealthy(1, time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)).Append(nil, 200_000)
	d, err := logs.NewDiagnoser(b.Context())
	testenv.Must(b, err)
	b.SetBytes(int64(len(log)))
	for b.Loop() {
		d.Reset()
		testenv.Must(b, d.Read(b.Context(), "a.log", bytes.NewReader(log)))
	}
}
