import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;

/** Has a broker ask the tests about each token, and tell them the extensions that came with it. */
public class AskingValidator implements AuthenticateCallbackHandler {
    private static final long SESSION_MS = 900_000;

    private String url;

    @Override
    public void configure(Map<String, ?> settings, String name, List<AppConfigurationEntry> jaas) {
        url = (String) jaas.get(0).getOptions().get("url");
    }

    @Override
    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback asked) {
                String token = asked.tokenValue();
                long end = System.currentTimeMillis() + SESSION_MS;
                if (post("/validate", token)) {
                    asked.token(new BasicOAuthBearerToken(token, Set.of(), end, "headgate", null));
                } else {
                    asked.error("invalid_token", null, null);
                }
            } else if (callback instanceof OAuthBearerExtensionsValidatorCallback asked) {
                post("/extensions", new TreeMap<>(asked.inputExtensions().map()).toString());
            } else {
                throw new UnsupportedCallbackException(callback);
            }
        }
    }

    private boolean post(String path, String body) throws IOException {
        var connection = (HttpURLConnection) URI.create(url + path).toURL().openConnection();
        connection.setDoOutput(true);
        connection.getOutputStream().write(body.getBytes(StandardCharsets.UTF_8));
        return connection.getResponseCode() == 200;
    }

    @Override
    public void close() {}
}
