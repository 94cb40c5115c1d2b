package trace

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func options(t *testing.T) Options {
	return Options{Path: filepath.Join(t.TempDir(), "trace.json"), Job: uuid.New(), Size: 1, Host: "host", Logger: zap.NewNop()}
}

func open(t *testing.T, o Options) *Recorder {
	r, err := Open(o)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

func load(t *testing.T, paths ...string) (got Trace) {
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.True(t, json.Valid(text))
		require.NoError(t, got.Read(bytes.NewReader(text)))
	}
	require.False(t, got.Truncated)
	return got
}

func TestCallsComeBackAsRecorded(t *testing.T) {
	o := options(t)
	o.Offset = time.Hour
	r := open(t, o)
	c := Call{Op: "send", Comm: Comm{1, "\"é\\\n</script>"}, Tag: 5, Start: 1001, End: 20_030, Wait: 7, Sent: 1 << 40, Received: 3, Err: "lost"}
	r.Call(&c)
	r.Flush()
	c.Start, c.End, c.Comm.ID = c.Start+time.Hour, c.End+time.Hour, 1^r.salt
	assert.Equal(t, []Call{c}, load(t, o.Path).Ranks[0].Calls)
}

func TestOverlappingCallsGetTracks(t *testing.T) {
	var e encoder
	var tracks []int
	for _, c := range []Call{{Start: 2, End: 3}, {Start: 1, End: 4}, {Start: 3, End: 5}, {Start: 0, End: 6}} {
		tracks = append(tracks, e.callTrack(&c))
	}
	assert.Equal(t, []int{0, 1, 0, 2}, tracks)
}

// A coarse clock gives the halves of an exchange the same start.
func TestOnlyCallsThatNeverEndStayUnfinished(t *testing.T) {
	o := options(t)
	o.Offset = time.Hour
	r, start := open(t, o), Now()-time.Minute
	for _, op := range []string{"send", "recv", "barrier"} {
		r.Call(&Call{Op: op, Start: start, Unfinished: true})
	}
	r.Call(&Call{Op: "send", Start: start, End: start + 1})
	r.Call(&Call{Op: "recv", Start: start, End: start + 2})
	r.Flush()
	rank := load(t, o.Path).Ranks[0]
	require.Len(t, rank.Calls, 3)
	for _, c := range rank.Calls {
		assert.Equal(t, c.Op == "barrier", c.Unfinished, c.Op)
	}
	assert.GreaterOrEqual(t, rank.Stalled, rank.Calls[0].Start+time.Minute)
}

func TestRemindersGrowRarerAndEndWithTheCall(t *testing.T) {
	const day = 24 * time.Hour
	var s stall
	s.observe(&Call{Unfinished: true})
	var at []time.Duration
	for now := time.Duration(0); now < day; now += lag {
		if s.remind(now) {
			at = append(at, now)
		}
	}
	assert.Len(t, at, 48)
	assert.Equal(t, minReminderGap, at[0])
	assert.Greater(t, at[len(at)-1], day*4/5)
	s.observe(&Call{End: day})
	assert.False(t, s.remind(2*day))
}

func TestBurstsFromManyRanksAreKept(t *testing.T) {
	o := options(t)
	var ranks sync.WaitGroup
	for o.Rank = range 2 {
		r := open(t, o)
		ranks.Go(func() {
			for range 2*capacity + 1 {
				r.Call(&Call{})
			}
			r.Close()
		})
	}
	ranks.Wait()
	for _, rank := range load(t, o.Path).Ranks {
		assert.Len(t, rank.Calls, 2*capacity+1)
	}
}

func TestAStuckFileCostsEventsNotTheJob(t *testing.T) {
	t.Parallel()
	o := options(t)
	r := open(t, o)
	frozen, err := os.OpenFile(o.Path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer frozen.Close()
	require.NoError(t, (&file{File: frozen}).withLock(func() error {
		for range 3 * capacity {
			r.Call(&Call{})
		}
		return nil
	}))
	r.Close()
	rank := load(t, o.Path).Ranks[0]
	assert.Positive(t, rank.Dropped)
	assert.EqualValues(t, 3*capacity, rank.Dropped+int64(len(rank.Calls)))
}

func TestAWriteCutAnywhereIsReadRepairedAndCleared(t *testing.T) {
	o := options(t)
	r := open(t, o)
	r.Call(&Call{Op: strings.Repeat("x", 600)})
	r.Close()
	text, err := os.ReadFile(o.Path)
	require.NoError(t, err)
	for cut := bytes.IndexByte(text, '\n') + 1; cut < len(text); cut++ {
		var got Trace
		require.NoError(t, got.Read(bytes.NewReader(text[:cut])))
		require.Equal(t, cut <= len(text)-len(closing), got.Truncated)
		if cut%16 == 0 || cut > len(text)-8 {
			require.NoError(t, os.WriteFile(o.Path, text[:cut], 0o600))
			require.NoError(t, Repair(o.Path, 0, 1))
			load(t, o.Path)
		}
	}
	for _, cut := range []int{0, 5, len(text)} {
		require.NoError(t, os.WriteFile(o.Path, text[:cut], 0o600))
		require.NoError(t, Clear(o.Path))
		require.ErrorContains(t, Repair(o.Path, 0, 1), "no rank has written")
	}
}

func TestFilesOfAPatternAreRepaired(t *testing.T) {
	o := options(t)
	o.Path, o.Rank, o.Size = o.Path+".%h.%r", 1, 2
	o.Host, _ = os.Hostname()
	open(t, o).Close()
	path := expand(o.Path, o.Rank, o.Host)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(path, info.Size()-10))
	require.NoError(t, Repair(o.Path, 0, 2))
	assert.Equal(t, 1, load(t, path).Ranks[1].Joined)
}

func TestOnlyThisProcessesEarlierJobsStay(t *testing.T) {
	o := options(t)
	core, logs := observer.New(zap.WarnLevel)
	o.Logger = zap.New(core)
	first := open(t, o)
	o.Job = uuid.New()
	open(t, o).Close()
	assert.Equal(t, 2, load(t, o.Path).Ranks[0].Joined)

	written.Delete(o.Path)
	open(t, o).Close()
	first.Close()
	assert.Equal(t, 1, load(t, o.Path).Ranks[0].Joined)
	require.Equal(t, 1, logs.Len())
	assert.Contains(t, logs.All()[0].ContextMap()["error"], "another job has replaced it")
}

func TestFilesOfRanksMakeOneTrace(t *testing.T) {
	o, dir := options(t), t.TempDir()
	o.Path = filepath.Join(dir, "%h-%r")
	for o.Rank = range 2 {
		open(t, o).Close()
	}
	got := load(t, filepath.Join(dir, "host-0"), filepath.Join(dir, "host-1"))
	assert.Equal(t, []Rank{{Host: "host", Joined: 1, Left: 1}, {Host: "host", Joined: 1, Left: 1}}, got.Ranks)
	assert.ErrorContains(t, got.Read(strings.NewReader(header)), "another job")
}

const header = `{"traceEvents":[{"name":"lbcomm_trace","args":{"version":1,"job":"j"}}`

func TestOtherFilesAreRefused(t *testing.T) {
	for _, text := range []string{"", "hello", "\x00\xff", "[]", "{}", "{", `{"a":1}`, `{"traceEvents":7}`, `{"traceEvents":[{"name":"x"}]}`} {
		assert.ErrorIs(t, new(Trace).Read(strings.NewReader(text)), errNotTrace, text)
	}
	assert.ErrorContains(t, new(Trace).Read(strings.NewReader(strings.Replace(header, "1", "2", 1))), "version 2")
}

func TestWildEventsEndTheReading(t *testing.T) {
	for _, e := range []string{`{"pid":-1}`, `{"pid":99999999}`, `{"ts":1e300}`, `{"dur":-1}`, `{"args":{"to":{"-1":1}}}`, `{"args":{"peer":-5}}`, `7`} {
		var got Trace
		require.NoError(t, got.Read(strings.NewReader(header+","+e+closing)))
		assert.Equal(t, Trace{Truncated: true, job: "j"}, got, e)
	}
}

func TestLongTextsAreCutAndEndlessEventsAreDamage(t *testing.T) {
	header := string(headerOf(uuid.UUID{}))
	long := strings.Repeat("<", 100*maxText)
	var got Trace
	require.NoError(t, got.Read(strings.NewReader(header+strings.ReplaceAll(`
		,{"ph":"M","name":"lbcomm_join","args":{"host":"LONG"}}
		,{"ph":"X","cat":"span","name":"LONG"}
		,{"ph":"X","cat":"call","name":"LONG","args":{"comm":"LONG","error":"LONG"}}`, "LONG", long)+closing)))
	rank := got.Ranks[0]
	for _, text := range []string{rank.Host, rank.Spans[0].Name, rank.Calls[0].Op, rank.Calls[0].Comm.Name, rank.Calls[0].Err} {
		assert.Equal(t, long[:maxText], text)
	}
	assert.False(t, got.Truncated)

	source := &boundedReader{source: strings.NewReader(`"` + long + `"`), offset: maxEventBytes}
	source.decoder = json.NewDecoder(source)
	assert.ErrorContains(t, source.decoder.Decode(new(string)), "too long")
}

// Sorting all ranks after each file would take time in the square of the files.
func TestReadingManyFilesCostsAsMuchAsTheirSum(t *testing.T) {
	dir := t.TempDir()
	var paths []string
	for rank := range 200 {
		e := encoder{rank: rank, text: headerOf(uuid.UUID{})}
		e.call(&Call{Op: "barrier", Unfinished: true}) // for which each sorting allocates
		paths = append(paths, filepath.Join(dir, strconv.Itoa(rank)))
		require.NoError(t, os.WriteFile(paths[rank], append(e.text, closing...), 0o600))
	}
	allocations := func(files int) float64 {
		return testing.AllocsPerRun(1, func() {
			got, err := ReadFiles(paths[:files]...)
			require.NoError(t, err)
			require.Len(t, got.Ranks, files)
		})
	}
	assert.Less(t, allocations(200), 12*allocations(20))
}
