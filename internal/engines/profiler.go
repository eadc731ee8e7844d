package engines

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// These complete the advice "relaunch the engine with ...", for an engine that does not serve /start_profile.
const (
	VLLMProfilerFlags = "--profiler-config.profiler=torch --profiler-config.torch_profiler_dir=/tmp/vllm-profiles " +
		"--profiler-config.ignore_frontend=true --profiler-config.torch_profiler_with_stack=false " +
		"--profiler-config.torch_profiler_dump_cuda_time_total=false " +
		"(or, for an older vLLM, with VLLM_TORCH_PROFILER_DIR=/tmp/vllm-profiles)"
	SGLangProfilerFlags = "--admin-api-key KEY, and put that key in KERNELIGHT_ADMIN_API_KEY"
)

// ProfileDirectory returns where vLLM was told to write its profiles, or "". getenv reads vLLM's environment.
func (c Command) ProfileDirectory(getenv func(string) string) string {
	directory := cmp.Or(c.configValue("--profiler-config", "torch_profiler_dir"), getenv("VLLM_TORCH_PROFILER_DIR"))
	if rest, inHome := strings.CutPrefix(directory, "~/"); inHome { // vLLM expands the tilde if no shell has.
		return getenv("HOME") + "/" + rest
	}
	return directory
}

// ProfilesStacks reports whether vLLM's profiler records Python stacks, as it does by default.
func (c Command) ProfilesStacks(getenv func(string) string) bool {
	withStacks, err := strconv.ParseBool(cmp.Or(
		c.configValue("--profiler-config", "torch_profiler_with_stack"),
		getenv("VLLM_TORCH_PROFILER_WITH_STACK"),
	))
	return withStacks || err != nil
}

// ProfilesFrontend reports whether vLLM profiles its HTTP process as well as its workers, as it does by default.
func (c Command) ProfilesFrontend() bool {
	return c.configValue("--profiler-config", "ignore_frontend") != "true"
}

// MayHaveAdminKey reports whether SGLang was given an admin key, or a config file that could hold one.
func (c Command) MayHaveAdminKey() bool { return c.Flag("--admin-api-key", "--config") != "" }

// SGLangRequiresAdminKey reports whether the SGLang that is installed in a site-packages directory refuses
// /start_profile to everyone unless it has an admin key, as it does from version 1.0.
func SGLangRequiresAdminKey(sitePackages string) bool {
	// Older releases have no such file.
	levels, _ := os.ReadFile(filepath.Join(sitePackages, "sglang/srt/utils/auth_levels.json"))
	return gjson.GetBytes(levels, "/start_profile").Str == "admin_force"
}

// SGLangUsesProfilerV2 reports whether SGLang's environment turns on its second profiler, which raises an
// exception in the scheduler at an ordinary /start_profile request.
func SGLangUsesProfilerV2(getenv func(string) string) bool {
	return slices.Contains([]string{"1", "true", "yes", "y"}, strings.ToLower(getenv("SGLANG_PROFILE_V2")))
}

// IsFrontendProfile reports whether a file name is that of the profile of vLLM's HTTP process.
func IsFrontendProfile(name string) bool { return strings.Contains(name, ".async_llm.") }
